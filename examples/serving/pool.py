"""Threads and asyncio tasks share one engine through a pool: python -m examples.serving.pool"""

import asyncio
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

import trivet
from examples.serving import check, make_images, write_model


def from_threads(pool: trivet.Pool, images: NDArray[np.float32]) -> NDArray[np.float32]:
    with ThreadPoolExecutor(16) as threads:
        return np.concatenate(list(threads.map(lambda image: pool.run({"image": image[None]})["logits"], images)))


async def from_tasks(pool: trivet.Pool, images: NDArray[np.float32]) -> NDArray[np.float32]:
    answers = await asyncio.gather(*(pool.submit({"image": image[None]}) for image in images))
    return np.concatenate([outputs["logits"] for outputs in answers])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        file, images = write_model(folder), make_images(32)
        model = trivet.compile(file, shapes={"image": [(batch, 3, 224, 224) for batch in (1, 8, 8)]})
        with trivet.Pool(model) as pool:
            check(file, images, from_threads(pool, images))
            check(file, images, asyncio.run(from_tasks(pool, images)))
        print(f"{pool.statistics.answered} requests took {pool.statistics.runs} runs on {model.device_description}.")


if __name__ == "__main__":
    main()
