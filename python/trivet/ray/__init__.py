"""Runs models on a Ray cluster: the server as a Ray Serve deployment, and a predictor for Ray Data."""

try:
    from trivet.ray._cluster import connect
    from trivet.ray._deployment import deployment
    from trivet.ray._predictor import Predictor
    from trivet.ray._shared_model import SharedModel
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError(
        f"trivet.ray needs {missing.name}: pip install 'trivet[ray]'", name=missing.name
    ) from None

__all__ = ["Predictor", "SharedModel", "connect", "deployment"]
