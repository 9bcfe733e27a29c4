"""Starts the server, and calls it with NVIDIA's client: python -m examples.serving.triton_client"""

import subprocess
import sys
import tempfile

import numpy as np
import tritonclient.http as triton
from numpy.typing import NDArray

from examples.serving import check, make_images, write_model


def classify(address: str, images: NDArray[np.float32]) -> NDArray[np.float32]:
    with triton.InferenceServerClient(address) as client:
        print("The model runs on", client.get_model_metadata("resnet")["device"])
        image = triton.InferInput("image", list(images.shape), "FP32").set_data_from_numpy(images)
        return np.asarray(client.infer("resnet", [image]).as_numpy("logits"))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        file, images = write_model(folder), make_images(4)
        command = [sys.executable, "-m", "trivet.serve", str(file), "--port=0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                address = server.stdout.readline().strip().partition("http://")[2]
                if not address:
                    sys.exit("the server did not start")
                check(file, images, classify(address, images))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
