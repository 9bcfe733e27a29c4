"""Trivet under TensorRT's name. Written by `trivet shim`."""

import sys as _sys
from typing import Any as _Any

from trivet import tensorrt
from trivet.tensorrt import *  # noqa: F403
from trivet.tensorrt import __version__ as __version__

# Some programs import from TensorRT's extension module, `tensorrt.tensorrt`.
_sys.modules[f"{__name__}.tensorrt"] = tensorrt


def __getattr__(name: str) -> _Any:
    return getattr(tensorrt, name)


def __dir__() -> list[str]:
    return dir(tensorrt)
