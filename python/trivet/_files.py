"""A model's file, whether it holds ONNX or an engine."""

from pathlib import Path
from typing import Any

from trivet._arguments import FilePath
from trivet._compile import compile
from trivet._model import Model, load


def is_onnx(path: FilePath) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def open_model(path: FilePath, device: str | int | None, threads: int | None, **build_options: Any) -> Model:
    """Builds an .onnx file with the options, and loads any other as an engine."""
    if is_onnx(path):
        return compile(path, device=device, threads=threads, **build_options)
    return load(path, device, threads=threads, safe=build_options.get("safe", False))
