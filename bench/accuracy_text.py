"""Whether the accuracy guard's promise holds for DistilBERT in INT8, on sentences that the build has not seen.

It downloads the model, and needs the packages of conformance/requirements-export.txt. FP32's answers are PyTorch's.
"""

import argparse
import logging
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

import trivet

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# A language model wrote both. Nothing in Trivet may be tuned on the second: replace it if that happens.
SAMPLES = Path(__file__).with_name("sentences.txt")
UNSEEN = Path(__file__).with_name("unseen_sentences.txt")
Inputs = dict[str, NDArray[np.int64]]


def to_torch(sentence: Inputs) -> tuple[Any, ...]:
    return tuple(torch.from_numpy(array) for array in sentence.values())


def read_sentences(file: Path) -> list[Inputs]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    encoded = [tokenizer([line], return_tensors="np") for line in file.read_text().splitlines()]
    return [{name: tokens[name] for name in ("input_ids", "attention_mask")} for tokens in encoded]


def compare(arguments: argparse.Namespace, file: Path) -> None:
    samples, unseen = read_sentences(SAMPLES), read_sentences(UNSEEN)
    network = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, attn_implementation="eager").eval()
    with torch.no_grad():
        expected = np.concatenate([network(*to_torch(sentence)).logits.numpy() for sentence in unseen])
        torch.onnx.export(
            network,
            to_torch(samples[0]),
            file,
            input_names=list(samples[0]),
            output_names=["logits"],
            dynamic_axes={name: {0: "batch", 1: "length"} for name in samples[0]},
            dynamo=False,
        )

    shapes = {name: [(1, 2), (1, 16), (1, 64)] for name in samples[0]}
    for max_error in arguments.max_errors:
        start = time.perf_counter()
        model = trivet.compile(
            file,
            device=arguments.device,
            threads=arguments.threads,
            precision="int8",
            shapes=shapes,
            calibration=samples,
            calibration_method=arguments.method,
            max_error=max_error or None,
        )
        seconds = time.perf_counter() - start
        logits = np.concatenate([model.run(sentence)["logits"] for sentence in unseen])
        print(
            f"{f'max_error={max_error}' if max_error else 'No guard'}: relative L2 error "
            f"{np.linalg.norm(logits - expected) / np.linalg.norm(expected):.4f} on {len(unseen)} unseen sentences, "
            f"FP32's label for {np.sum(logits.argmax(1) == expected.argmax(1))}; "
            f"{sum('int8' in step.precision for step in model.steps)} products in INT8, built in {seconds:.0f} s",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="cpu, cuda or a GPU's index; default: the GPU if there is one")
    parser.add_argument("--threads", type=int, help="default: every core")
    parser.add_argument("--method", help="of calibration")
    parser.add_argument("--max-errors", nargs="+", type=float, default=[0, 0.05], help="0 is for no guard")
    parser.add_argument("--verbose", action="store_true", help="print what the builds log")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("trivet").setLevel(logging.INFO if arguments.verbose else logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            compare(arguments, Path(folder, "distilbert.onnx"))
    except (OSError, trivet.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
