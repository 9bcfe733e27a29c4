"""Which version of TensorRT a program takes this for."""

import os
import re

from trivet._native import tensorrt as native

_VARIABLE = "TRIVET_TENSORRT_VERSION"

__version__: str = os.environ.get(_VARIABLE) or native.version
if not re.fullmatch(r"[0-9]+(\.[0-9]+)*", __version__):
    raise ImportError(f"{_VARIABLE} is {__version__!r}, but must be a version such as 8.6.1")

_MAJOR = int(__version__.split(".")[0])
NAMES_OLD_VERSION = _MAJOR < 10
LACKS_INT64 = _MAJOR < 9
_is_legacy_program = NAMES_OLD_VERSION


def note_legacy_call() -> None:
    """For every call that version 10 lacks and that a program does not make just to find out the version."""
    global _is_legacy_program
    _is_legacy_program = True


def is_legacy_program() -> bool:
    return _is_legacy_program


def require_legacy_program(attribute: str) -> None:
    """Hides an attribute whose presence sends clients down their old path, which is often unsound."""
    if not _is_legacy_program:
        raise AttributeError(
            f"{attribute} is hidden, as in TensorRT 10, until the program makes another call of an older version. "
            f"To have it from the start, set {_VARIABLE} to such a version, as in {_VARIABLE}=8.6.1"
        )
