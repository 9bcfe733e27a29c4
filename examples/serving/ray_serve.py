"""The server as a Ray Serve deployment of two replicas, on port 8000: python -m examples.serving.ray_serve"""

import tempfile

from ray import serve

import trivet.ray
from examples.serving import check, make_images, write_model
from examples.serving.triton_client import classify


def main() -> None:
    trivet.ray.connect()  # Give it an address to use a cluster.
    with tempfile.TemporaryDirectory() as folder:
        file, images = write_model(folder), make_images(4)
        serve.run(trivet.ray.deployment({"resnet": file}, replicas=2, cpus=0.5, gpus=0))
        check(file, images, classify("127.0.0.1:8000", images))
        serve.shutdown()


if __name__ == "__main__":
    main()
