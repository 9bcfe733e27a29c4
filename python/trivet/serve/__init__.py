"""Serves pools over the KServe v2 (Triton) HTTP protocol. `python -m trivet.serve --help` describes the command."""

try:
    from trivet.serve._app import Limits, create_app
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        f"trivet.serve needs {missing.name}: pip install 'trivet[serve]'", name=missing.name
    ) from None

__all__ = ["Limits", "create_app"]
