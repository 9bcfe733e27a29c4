"""The cosine between a trained MiniLM's sentence embeddings in Trivet, at each precision, and PyTorch's in FP32.

One engine takes padded batches of any size. INT8 and FP8 are calibrated on other sentences than those judged.
For a machine with no network, --pack writes a small folder that --model accepts.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

import trivet
from bench.accuracy_text import SAMPLES, UNSEEN, Inputs
from conformance.export import Subject, Tensors, export

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LEAST_COSINES = {"fp32": 0.999999, "fp16": 0.9999, "fp8": 0.99}
# A packed folder's weights are rounded to FP16. This file in it has the answers from before, so that rounding counts.
ANSWERS = "fp32_embeddings.npy"
Embeddings = NDArray[np.float32]


def read_batches(tokenizer: Any, file: Path, size: int) -> list[Inputs]:
    lines = file.read_text().splitlines()
    starts = range(0, len(lines), size)
    encoded = [tokenizer(lines[start : start + size], padding=True, return_tensors="np") for start in starts]
    return [{name: tokens[name] for name in ("input_ids", "attention_mask")} for tokens in encoded]


def to_torch(batch: Inputs) -> Tensors:
    return {name: torch.from_numpy(array) for name, array in batch.items()}


def hidden_states(network: Any, batch: Tensors) -> list[torch.Tensor]:
    return [network(**batch).last_hidden_state]


def embed(run: Callable[[Inputs], Any], batches: list[Inputs]) -> Embeddings:
    """The mean over each sentence's own tokens."""
    return np.concatenate([np.mean(run(x), axis=1, where=x["attention_mask"][..., None] == 1) for x in batches])


def torch_embeddings(network: Any, batches: list[Inputs]) -> Embeddings:
    return embed(lambda batch: hidden_states(network, to_torch(batch))[0].numpy(), batches)


def trivet_embeddings(model: trivet.Model, batches: list[Inputs]) -> Embeddings:
    return embed(lambda batch: model.run(batch)[model.outputs[0].name], batches)


def cosines(actual: Embeddings, expected: Embeddings) -> Any:
    a, b = actual.astype(np.float64), expected.astype(np.float64)
    return np.sum(a * b, axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def pack(network: Any, tokenizer: Any, folder: Path) -> None:
    """Keeps only the word pieces of both files' sentences. WordPiece takes the longest match, so they split alike."""
    samples, unseen = (read_batches(tokenizer, file, 1) for file in (SAMPLES, UNSEEN))
    kept = sorted({*tokenizer.all_special_ids, *(int(i) for x in samples + unseen for i in x["input_ids"].flat)})
    vocabulary = {piece: number for number, piece in enumerate(tokenizer.convert_ids_to_tokens(kept))}
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / ANSWERS, torch_embeddings(network, unseen))
    transformers.BertTokenizer(vocabulary, do_lower_case=tokenizer.do_lower_case).save_pretrained(folder)
    network.set_input_embeddings(torch.nn.Embedding.from_pretrained(network.get_input_embeddings().weight[kept]))
    network.config.vocab_size = len(kept)
    network.half().save_pretrained(folder)


def expected_embeddings(network: Any, unseen: list[Inputs], answers: Path) -> Embeddings:
    computed = torch_embeddings(network, unseen)
    if not answers.is_file():
        return computed
    stored: Embeddings = np.load(answers)
    if stored.shape != computed.shape or cosines(computed, stored).min() < LEAST_COSINES["fp16"]:
        raise ValueError(f"{answers.parent} was packed for other sentences: make it again with --pack")
    return stored


def compare(network: Any, tokenizer: Any, arguments: argparse.Namespace, folder: Path) -> bool:
    samples, unseen = (read_batches(tokenizer, file, arguments.batch) for file in (SAMPLES, UNSEEN))
    expected = expected_embeddings(network, unseen, Path(arguments.model, ANSWERS))
    traced = to_torch(read_batches(tokenizer, SAMPLES, 2)[0])
    axes = {name: {0: "batch", 1: "length"} for name in traced}
    export(Subject(network, hidden_states, [traced], axes), arguments.exporter, folder)

    longest = max(batch["input_ids"].shape[1] for batch in samples + unseen)
    shapes = {name: [(1, 2), samples[0][name].shape, (arguments.batch, longest)] for name in traced}
    padding = 1 - np.concatenate([batch["attention_mask"].ravel() for batch in unseen]).mean()
    print(f"{len(expected)} sentences in batches of {arguments.batch}, of whose tokens {padding:.0%} are padding")
    print("\n| Precision | 8-bit products | Least cosine | Mean cosine | Target |\n|---|---:|---:|---:|---|")
    met = True
    for precision in arguments.precisions:
        options: dict[str, Any] = {"precision": precision}
        if precision in ("int8", "fp8"):
            options |= {"calibration": samples, "calibration_method": arguments.method}
            options["precision"] = [precision] if arguments.device == "cpu" else [precision, "fp16"]
        model = trivet.compile(folder / "model.onnx", device=arguments.device, shapes=shapes, **options)
        found, verdict = cosines(trivet_embeddings(model, unseen), expected), ""
        if target := LEAST_COSINES.get(precision):
            verdict = f"{target}: {'met' if found.min() >= target else 'MISSED'}"
            met &= bool(found.min() >= target)
        narrow = sum("8" in step.precision and step.tactic != "loop" for step in model.steps)
        figures = f"{narrow} | {found.min():.7f} | {found.mean():.7f}"
        print(f"| {precision} | {figures} | {verdict} |", flush=True)
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a BERT's Hugging Face name or folder")
    parser.add_argument("--pack", type=Path, metavar="FOLDER", help="instead, save what these sentences need, in FP16")
    parser.add_argument("--device", default="cuda", help="cpu, cuda or a GPU's index")
    parser.add_argument("--precisions", nargs="+", choices=["fp32", "fp16", "bf16", "fp8", "int8"])
    parser.add_argument("--method", help="of calibration")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--exporter", choices=["torchscript", "dynamo"], default="dynamo")
    arguments = parser.parse_args()
    if arguments.batch < 1:
        parser.error("--batch must be at least 1")
    arguments.precisions = arguments.precisions or (["fp32", "int8"] if arguments.device == "cpu" else ["fp16", "fp8"])
    torch.set_grad_enabled(False)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
        network = transformers.BertModel.from_pretrained(arguments.model, dtype=torch.float32, add_pooling_layer=False)
        if arguments.pack:
            pack(network, tokenizer, arguments.pack)
            return 0
        with tempfile.TemporaryDirectory() as folder:
            return 0 if compare(network, tokenizer, arguments, Path(folder)) else 1
    except (OSError, ValueError, trivet.Error) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
