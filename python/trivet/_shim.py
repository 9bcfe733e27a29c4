"""Registers the packages that `trivet shim` writes in this Python environment, and removes them again."""

import contextlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path

from trivet._arguments import Error

_HOME = Path(__file__).resolve().parent
_COMMAND = _HOME / "bin" / "trivet"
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

    # Nothing moves into place until all is written, so that a full disk changes nothing.
    with _writing(site), tempfile.TemporaryDirectory(prefix=".trivet-", dir=site) as drafts:
        for name, content in _files(os.path.relpath(trtexec, site)).items():
            with _writing(site / name):
                Path(drafts, name).parent.mkdir(exist_ok=True)
                Path(drafts, name).write_bytes(content)
        with _writing(trtexec):
            if trtexec.resolve() != _COMMAND.resolve():
                trtexec.unlink(missing_ok=True)
                trtexec.symlink_to(_COMMAND)
        for draft in list(Path(drafts).iterdir()):
            for part in list(draft.iterdir()) if (site / draft.name).exists() else [draft]:
                part.replace(site / part.relative_to(drafts))
    for folder in _installed(site):
        if not (_PACKAGES / folder.name).exists():  # Another version's
            _remove(folder)
    return f"`import tensorrt` and {trtexec} now give Trivet. To undo this: trivet shim --uninstall"


def uninstall() -> str:
    site, trtexec = _places()
    folders = _installed(site)
    for folder in folders:
        _remove(folder)
    if _is_ours(trtexec):
        trtexec.unlink()
    return f"Removed the shim from {site}" if folders else f"The shim is not installed in {site}"


def _files(trtexec: str) -> dict[Path, bytes]:
    files = {file.relative_to(_PACKAGES): file.read_bytes() for file in _PACKAGES.glob("*/*") if file.is_file()}
    (record,) = (name for name in files if name.match("tensorrt-*.dist-info/RECORD"))
    files[record] += os.fsencode(f"{trtexec},,\n")  # So that pip can uninstall it too.
    return files


@contextlib.contextmanager
def _writing(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{place}: cannot write there: {error.strerror}") from None


def _installed(site: Path) -> list[Path]:
    return [folder for folder in site.glob("tensorrt*") if _is_ours(folder)]


def _remove(folder: Path) -> None:
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)
    for name in ("__init__.py", "INSTALLER", "RECORD", "METADATA"):
        (folder / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Whatever else is in it stays.
        folder.rmdir()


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
