"""How often a trained ResNet picks the same class in Trivet, at each precision, as in ONNX Runtime's FP32."""

import argparse
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import load_file

import trivet
from bench.reference import onnxruntime_session, relative_error
from examples.resnet import INPUT, OUTPUT, normalize, resnet_to_onnx


def read_photos(archive: Path) -> dict[str, NDArray[np.uint8]]:
    """By their paths in the archive."""
    photos = {}
    with tarfile.open(archive) as tar:
        for member in tar:
            if member.name.lower().endswith((".jpg", ".jpeg")) and (file := tar.extractfile(member)):
                photo = Image.open(file).convert("RGB")
                if photo.size != (224, 224):
                    raise ValueError(f"{archive}: {member.name} is {photo.width}x{photo.height}, not 224x224")
                photos[member.name] = np.asarray(photo)
    if not photos:
        raise ValueError(f"{archive} holds no JPEG files")
    return photos


def find_weights(source: str) -> str:
    if source.endswith(".safetensors") or Path(source).is_file():
        return source
    from huggingface_hub import hf_hub_download

    return hf_hub_download(source, "model.safetensors")


def classify(run: Callable[[dict[str, Any]], Any], photos: NDArray[np.uint8], batch: int) -> NDArray[np.float32]:
    starts = range(0, len(photos), batch)
    return np.concatenate([run({INPUT: normalize(photos[start : start + batch])})[OUTPUT] for start in starts])


def narrow_products(model: trivet.Model) -> int:
    return sum(step.precision in ("int8", "uint8", "float8_e4m3fn") for step in model.steps)


def compare(arguments: argparse.Namespace) -> None:
    photos, batch = np.stack(list(read_photos(arguments.photos).values())), arguments.batch
    network = resnet_to_onnx(load_file(find_weights(arguments.weights)), "batch").SerializeToString()
    session = onnxruntime_session(network)
    expected = classify(lambda inputs: {OUTPUT: session.run(None, inputs)[0]}, photos, batch)

    shapes = {INPUT: [(size, 3, 224, 224) for size in (1, batch, batch)]}
    for precision in arguments.precisions:
        model = trivet.compile(network, device=arguments.device, precision=precision, shapes=shapes)
        logits = classify(model.run, photos, batch)
        same = int(np.sum(logits.argmax(1) == expected.argmax(1)))
        print(
            f"{precision} on {model.device_description}: the same top class for {same} of {len(photos)} photos "
            f"({same / len(photos):.1%}), relative L2 error {relative_error(logits, expected):.2e}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a tar file of 224x224 JPEGs")
    parser.add_argument(
        "--weights", default="timm/resnet18.a1_in1k", help="a timm ResNet: a .safetensors file or a Hugging Face name"
    )
    parser.add_argument("--device", help="cpu, cuda or a GPU's index; default: the GPU if there is one")
    parser.add_argument("--precisions", nargs="+", choices=["fp16", "bf16", "tf32", "fp32"], default=["fp16", "tf32"])
    parser.add_argument("--batch", type=int, default=50)
    try:
        compare(parser.parse_args())
    except (OSError, ValueError, tarfile.TarError, trivet.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
