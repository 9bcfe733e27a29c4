"""A batch job with Ray Data: python -m examples.serving.ray_data"""

import tempfile

import numpy as np
import ray

import trivet.ray
from examples.serving import check, make_images, write_model


def main() -> None:
    trivet.ray.connect()  # Give it an address to use a cluster.
    with tempfile.TemporaryDirectory() as folder:
        file, images = write_model(folder), make_images(32)
        rows = ray.data.from_items([{"id": index, "image": image} for index, image in enumerate(images)])
        job = rows.map_batches(
            trivet.ray.Predictor,
            fn_constructor_args=[trivet.ray.SharedModel(file)],
            batch_size=8,
            compute=ray.data.ActorPoolStrategy(size=1),
            num_gpus=1 if ray.cluster_resources().get("GPU") else 0,
        )
        answers = sorted(job.take_all(), key=lambda row: row["id"])
        check(file, images, np.stack([row["logits"] for row in answers]))


if __name__ == "__main__":
    main()
