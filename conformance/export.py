"""Exports a Hugging Face architecture with PyTorch, and saves three sets of inputs of different shapes beside it.

python conformance/export.py gpt2 --exporter dynamo --weights random FOLDER

Random weights need no network. Those models keep the real widths, but have two layers and a small vocabulary.
Tiny ones are random and narrow too.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

Tensors = dict[str, torch.Tensor]
VOCABULARY = 1000
# Each architecture has some of these names.
TINY = {"hidden_size": 64, "num_attention_heads": 2, "decoder_attention_heads": 2, "d_kv": 32} | dict.fromkeys(
    ["intermediate_size", "hidden_dim", "d_ff", "encoder_ffn_dim", "decoder_ffn_dim"], 96
)


@dataclass
class Subject:
    model: torch.nn.Module
    call: Callable[[Any, Tensors], list[torch.Tensor]]
    # The first set is traced. None of its dynamic sizes may be 0 or 1, which the exporters would take for fixed.
    inputs: list[Tensors]
    dynamic_axes: dict[str, dict[int, str]]


def load(kind: Any, repository: str, config: Any, weights: str) -> Any:
    if weights == "pretrained":
        return kind.from_pretrained(repository, dtype=torch.float32).eval()
    if weights == "tiny":
        config.update({name: size for name, size in TINY.items() if hasattr(config, name)})
    model = kind(config).eval()
    # A fresh model's biases are 0 and its norms' scales 1, which would hide most mistakes.
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.ndim == 1 and tensor.is_floating_point():
                is_scale = name.endswith(("weight", "running_var"))
                noise = torch.randn_like(tensor) / 10
                tensor.copy_(noise.exp() if is_scale else noise)
            elif tensor.ndim == 4:
                tensor.normal_(std=math.prod(tensor.shape[1:]) ** -0.5)
    return model


def tokens(batch: int, length: int) -> torch.Tensor:
    return torch.randint(1, VOCABULARY, (batch, length))


def padding_mask(batch: int, length: int) -> torch.Tensor:
    """Each row is one token shorter than the row before."""
    return (torch.arange(length) < length - torch.arange(batch)[:, None]).long()


def bert(weights: str, layers: int = 2) -> Subject:
    config = transformers.BertConfig(num_hidden_layers=layers, vocab_size=VOCABULARY)
    model = load(transformers.BertModel, "google-bert/bert-base-uncased", config, weights)
    inputs = [
        {"input_ids": tokens(*shape), "attention_mask": padding_mask(*shape), "token_type_ids": tokens(*shape) % 2}
        for shape in [(2, 9), (1, 1), (3, 70)]
    ]
    axes = {name: {0: "batch", 1: "length"} for name in inputs[0]}
    return Subject(model, lambda model, x: list(model(**x).to_tuple()), inputs, axes)


def deep_bert(weights: str) -> Subject:
    """With all twelve of BERT-base's layers, even when they are random."""
    return bert(weights, layers=12)


def distilbert(weights: str) -> Subject:
    config = transformers.DistilBertConfig(n_layers=2, vocab_size=VOCABULARY)
    model = load(transformers.DistilBertModel, "distilbert/distilbert-base-uncased", config, weights)
    inputs = [
        {"input_ids": tokens(*shape), "attention_mask": padding_mask(*shape)} for shape in [(2, 9), (1, 1), (3, 70)]
    ]
    axes = {name: {0: "batch", 1: "length"} for name in inputs[0]}
    return Subject(model, lambda model, x: [model(**x).last_hidden_state], inputs, axes)


def dinov2(weights: str) -> Subject:
    config = transformers.Dinov2Config(num_hidden_layers=2)
    model = load(transformers.Dinov2Model, "facebook/dinov2-base", config, weights)
    inputs = [{"pixel_values": torch.randn(batch, 3, 224, 224)} for batch in [2, 1, 3]]
    return Subject(model, lambda model, x: [model(**x).last_hidden_state], inputs, {"pixel_values": {0: "batch"}})


def vit(weights: str) -> Subject:
    config = transformers.ViTConfig(num_hidden_layers=2, num_labels=1000)
    model = load(transformers.ViTForImageClassification, "google/vit-base-patch16-224", config, weights)
    inputs = [{"pixel_values": torch.randn(batch, 3, 224, 224)} for batch in [2, 1, 3]]
    return Subject(model, lambda model, x: [model(**x).logits], inputs, {"pixel_values": {0: "batch"}})


def gpt2(weights: str, layers: int = 2, vocabulary: int = VOCABULARY) -> Subject:
    config = transformers.GPT2Config(n_layer=layers, vocab_size=vocabulary, bos_token_id=0, eos_token_id=0)
    model = load(transformers.GPT2LMHeadModel, "openai-community/gpt2", config, weights)
    numbers, heads = range(model.config.n_layer), model.config.n_head
    past = [f"past_{part}_{layer}" for layer in numbers for part in ["key", "value"]]

    def call(model: Any, x: Tensors) -> list[torch.Tensor]:
        cache = transformers.DynamicCache([(x[f"past_key_{layer}"], x[f"past_value_{layer}"]) for layer in numbers])
        result = model(x["input_ids"], attention_mask=x["attention_mask"], past_key_values=cache, use_cache=True)
        return [
            result.logits,
            *(part for layer in result.past_key_values.layers for part in [layer.keys, layer.values]),
        ]

    def step(batch: int, length: int, cached: int) -> Tensors:
        cache = {name: torch.randn(batch, heads, cached, model.config.n_embd // heads) for name in past}
        return {"input_ids": tokens(batch, length), "attention_mask": padding_mask(batch, cached + length), **cache}

    axes = {"input_ids": {0: "batch", 1: "length"}, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "cached"} for name in past}
    return Subject(model, call, [step(2, 3, 5), step(1, 11, 0), step(1, 1, 40)], axes)


def t5(weights: str) -> Subject:
    config = transformers.T5Config(num_layers=2, vocab_size=VOCABULARY)
    model = load(transformers.T5ForConditionalGeneration, "google-t5/t5-small", config, weights)
    inputs = [
        {
            "input_ids": tokens(batch, source),
            "attention_mask": padding_mask(batch, source),
            "decoder_input_ids": tokens(batch, target),
        }
        for batch, source, target in [(2, 9, 4), (1, 5, 1), (3, 150, 21)]
    ]
    axes = {name: {0: "batch", 1: "target" if "decoder" in name else "source"} for name in inputs[0]}
    return Subject(model, lambda model, x: [model(**x, use_cache=False).logits], inputs, axes)


def detr(weights: str) -> Subject:
    sizes: dict[str, Any] = {"encoder_layers": 2, "decoder_layers": 2, "num_labels": 91}
    if weights == "tiny":
        sizes["backbone_config"] = transformers.ResNetConfig(
            embedding_size=8, hidden_sizes=[16] * 4, depths=[1] * 4, out_features=["stage4"]
        )
    config = transformers.DetrConfig(**sizes)
    model = load(transformers.DetrForObjectDetection, "facebook/detr-resnet-50", config, weights)

    def call(model: Any, x: Tensors) -> list[torch.Tensor]:
        result = model(**x)
        # With random weights the boxes hardly depend on the photo, but the encoder's result does.
        return [result.logits, result.pred_boxes, result.encoder_last_hidden_state]

    def photos(batch: int, height: int, width: int) -> Tensors:
        mask = torch.ones(batch, height, width, dtype=torch.long)
        mask[-1, :, -40:] = 0
        return {"pixel_values": torch.randn(batch, 3, height, width), "pixel_mask": mask}

    axes = {"pixel_values": {0: "batch", 2: "height", 3: "width"}, "pixel_mask": {0: "batch", 1: "height", 2: "width"}}
    return Subject(model, call, [photos(2, 128, 160), photos(1, 333, 250), photos(3, 97, 131)], axes)


def whisper(weights: str) -> Subject:
    special = {f"{token}_token_id": 0 for token in ["pad", "bos", "eos", "decoder_start"]}
    config = transformers.WhisperConfig(encoder_layers=2, decoder_layers=2, vocab_size=VOCABULARY, **special)
    model = load(transformers.WhisperForConditionalGeneration, "openai/whisper-tiny", config, weights)
    inputs = [
        {
            "input_features": torch.randn(batch, 80, 3000),
            "decoder_input_ids": tokens(batch, length),
            "decoder_attention_mask": padding_mask(batch, length),
        }
        for batch, length in [(2, 4), (1, 1), (1, 23)]
    ]
    axes = {name: {0: "batch", 1: "length"} for name in inputs[0]} | {"input_features": {0: "batch"}}
    return Subject(model, lambda model, x: [model(**x, use_cache=False).logits], inputs, axes)


SUBJECTS = {make.__name__: make for make in [bert, deep_bert, distilbert, vit, dinov2, gpt2, t5, detr, whisper]}


class Flattened(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns plain tensors, as both exporters need."""

    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self.model, self.call, self.names = subject.model, subject.call, list(subject.inputs[0])

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.call(self.model, dict(zip(self.names, tensors, strict=True))))


def export(subject: Subject, exporter: str, folder: Path, opset: int | None = None) -> None:
    module, example = Flattened(subject).eval(), tuple(subject.inputs[0].values())
    options: dict[str, Any]
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (tuple(subject.dynamic_axes[name] for name in module.names),)}
    else:
        options = {"dynamo": False, "dynamic_axes": subject.dynamic_axes}
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        torch.onnx.export(
            module, example, str(folder / "model.onnx"), input_names=module.names, opset_version=opset, **options
        )
    for index, inputs in enumerate(subject.inputs):
        arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in inputs.items()}
        np.savez(folder / f"inputs_{index}.npz", **arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("name", choices=SUBJECTS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--exporter", choices=["torchscript", "dynamo"], default="dynamo")
    parser.add_argument("--weights", choices=["pretrained", "random", "tiny"], default="random")
    parser.add_argument("--opset", type=int, help="by default, the exporter's own choice")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    export(SUBJECTS[arguments.name](arguments.weights), arguments.exporter, arguments.folder, arguments.opset)


if __name__ == "__main__":
    main()
