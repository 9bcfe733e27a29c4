"""Transformers at their published sizes, with seeded weights, and inputs for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch.nn import functional

from conformance.export import Subject, Tensors, gpt2, load, tokens


def sentences(batch: int, length: int) -> Tensors:
    """The rows are padded by up to a quarter."""
    used = length - (torch.arange(batch) + 1) * length // (4 * batch)
    return {"input_ids": tokens(batch, length), "attention_mask": (torch.arange(length) < used[:, None]).long()}


def bert(batch: int, length: int, **sizes: int) -> Subject:
    config = transformers.BertConfig(**sizes)
    model = load(lambda config: transformers.BertModel(config, add_pooling_layer=False), "", config, "random")
    inputs = [sentences(2, 9), sentences(batch, length)]
    axes = {name: {0: "batch", 1: "length"} for name in inputs[0]}
    return Subject(model, lambda model, x: [model(**x).last_hidden_state], inputs, axes)


def bert_large(batch: int, length: int) -> Subject:
    return bert(batch, length, hidden_size=1024, num_hidden_layers=24, num_attention_heads=16, intermediate_size=4096)


def vit(batch: int) -> Subject:
    import timm

    model = timm.create_model("vit_base_patch16_224").eval()
    inputs = [{"image": torch.randn(count, 3, 224, 224)} for count in (2, batch)]
    return Subject(model, lambda model, x: [model(x["image"])], inputs, {"image": {0: "batch"}})


def whisper_encoder() -> Subject:
    model = load(transformers.WhisperModel, "", transformers.WhisperConfig(encoder_attention_heads=6), "random")
    inputs = [{"input_features": torch.randn(count, 80, 3000)} for count in (2, 1)]
    axes = {"input_features": {0: "batch"}}
    return Subject(model.encoder, lambda model, x: [model(**x).last_hidden_state], inputs, axes)


def gpt2_step(cached: int) -> Subject:
    subject = gpt2("random", layers=12, vocabulary=50257)
    cache = {name: torch.randn(1, 12, cached, 64) for name in subject.inputs[0] if name.startswith("past")}
    step = {"input_ids": tokens(1, 1), "attention_mask": torch.ones(1, cached + 1, dtype=torch.long), **cache}
    subject.inputs[1:] = [step]
    return subject


class LeanLayer(torch.nn.Module):  # type: ignore[misc]
    """An encoder's layer with nothing to spare: one product for Q, K and V, fused attention, and no mask."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.gather = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)
        self.widen, self.narrow = torch.nn.Linear(width, 4 * width), torch.nn.Linear(4 * width, width)
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(width) for _ in range(2))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.project(x).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = self.norms[0](x + self.gather(mixed))
        return self.norms[1](x + self.narrow(functional.gelu(self.widen(x))))


def lean_encoder(batch: int, length: int, width: int, layers: int) -> Subject:
    """It has no embeddings either."""
    model = torch.nn.Sequential(*(LeanLayer(width) for _ in range(layers))).eval()
    return Subject(model, lambda model, x: [model(x["x"])], [{"x": torch.randn(batch, length, width)}], {})


@dataclass
class Case:
    """A subject's first inputs are traced, and its last ones timed."""

    make: Callable[..., Subject]
    arguments: tuple[Any, ...]
    lean: tuple[int, int, int, int] | None  # The arguments of a lean encoder of its size


CASES = {
    "bert-1x128": Case(bert, (1, 128), (1, 128, 768, 12)),
    "bert-32x128": Case(bert, (32, 128), (32, 128, 768, 12)),
    "vit-1": Case(vit, (1,), (1, 197, 768, 12)),
    "vit-32": Case(vit, (32,), (32, 197, 768, 12)),
    "bert-large-8x384": Case(bert_large, (8, 384), (8, 384, 1024, 24)),
    "whisper-encoder": Case(whisper_encoder, (), (1, 1500, 384, 4)),
    "gpt2-step": Case(gpt2_step, (512,), None),
}
