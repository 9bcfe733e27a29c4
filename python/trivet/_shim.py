"""Registers the packages that `trivet shim` writes in this Python environment, and removes them again."""

import contextlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import sysconfig
from pathlib import Path

from trivet._arguments import Error

_HOME = Path(__file__).resolve().parent
_PACKAGES = _HOME / "share" / "trivet" / "shim"
_SIGNATURE = b"Written by `trivet shim`."
_TENSORRT = re.compile(r"(nvidia.)?tensorrt(.(lean|dispatch))?(.cu\d+)?(.(bindings|libs))?", re.IGNORECASE)


def install() -> str:
    site, trtexec = _places()
    _refuse_another_tensorrt()
    if not os.access(site, os.W_OK):
        raise Error(f"cannot write to {site}: use a virtual environment, or `trivet shim DIR`")
    for place in [*(site / source.name for source in _PACKAGES.iterdir()), trtexec]:
        if os.path.lexists(place) and not _is_ours(place):
            raise Error(f"{place} was not written by `trivet shim`, and is in the way. Nothing was changed")

    uninstall()
    try:
        for source in _PACKAGES.iterdir():
            shutil.copytree(
                source, site / source.name, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
            )
        trtexec.symlink_to(_HOME / "bin" / "trivet")
        (info,) = _PACKAGES.glob("tensorrt-*.dist-info")
        with (site / info.name / "RECORD").open("a") as record:  # So that pip can uninstall it too.
            record.write(f"{os.path.relpath(trtexec, site)},,\n")
    except OSError:
        uninstall()
        raise
    return f"`import tensorrt` and {trtexec} now give Trivet. To undo this: trivet shim --uninstall"


def uninstall() -> str:
    site, trtexec = _places()
    folders = [folder for folder in site.glob("tensorrt*") if _is_ours(folder)]
    for folder in folders:
        shutil.rmtree(folder / "__pycache__", ignore_errors=True)
        for name in ("__init__.py", "INSTALLER", "RECORD", "METADATA"):
            (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):  # Whatever else is in it stays.
            folder.rmdir()
    if _is_ours(trtexec):
        trtexec.unlink()
    return f"Removed the shim from {site}" if folders else f"The shim is not installed in {site}"


def _places() -> tuple[Path, Path]:
    return Path(sysconfig.get_path("purelib")), Path(sysconfig.get_path("scripts")) / "trtexec"


def _is_ours(place: Path) -> bool:
    if place.is_symlink():
        return place.readlink().parts[-3:] == ("trivet", "bin", "trivet")
    return any(
        file.is_file() and _SIGNATURE in file.read_bytes() for file in (place / "__init__.py", place / "METADATA")
    )


def _refuse_another_tensorrt() -> None:
    """It may be anywhere on the path, as are the system's packages in some environments."""
    others = [
        f"{each.name} {each.version}"
        for each in importlib.metadata.distributions()
        if _TENSORRT.fullmatch(each.name or "") and _SIGNATURE.decode() not in (each.read_text("METADATA") or "")
    ]
    spec = importlib.util.find_spec("tensorrt")
    if spec and spec.origin and not _is_ours(Path(spec.origin).parent):
        others.append(spec.origin)
    if others:
        raise Error(
            f"this environment has another TensorRT ({', '.join(others)}). Uninstall that first, or leave it and use "
            "`trivet shim DIR`"
        )
