import os

from trivet._arguments import Error
from trivet._native import tensorrt as native


def load_plugin_library(path: str | os.PathLike[str]) -> None:
    """Runs a shared library's code, and registers its TensorRT plugins for the whole process.

    Call it before compiling a model or loading an engine that has them: neither loads a library by itself.
    """
    if failure := native.load_plugin_library(os.fsencode(path)):
        raise Error(failure)
