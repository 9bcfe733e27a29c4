"""Gives an engine new weights."""

from trivet._native import tensorrt as native
from trivet.tensorrt._engine import ICudaEngine
from trivet.tensorrt._enums import TensorLocation, WeightsRole
from trivet.tensorrt._logger import ILogger, Reporting
from trivet.tensorrt._objects import Property
from trivet.tensorrt._types import AnyWeights, Weights

__all__ = ["Refitter"]


class Refitter(Reporting):
    """Keeps the arrays that it is given, and reads them in `refit_cuda_engine`."""

    max_threads = Property("MaxThreads", int)
    weights_validation = Property("WeightsValidation", bool)

    def __init__(self, engine: ICudaEngine, logger: ILogger) -> None:
        self._create(native.createInferRefitter(ICudaEngine._handle_of(engine), ILogger._adapt(logger)), logger, engine)

    @property
    def logger(self) -> ILogger:
        return self._parent(ILogger)

    def set_named_weights(self, name: str, weights: AnyWeights, location: TensorLocation = TensorLocation.HOST) -> bool:
        weights = Weights._of(weights)
        return self._keep_if(self._handle.setNamedWeights(name, weights._fields, location), (name,), weights)

    def set_weights(self, layer_name: str, role: WeightsRole, weights: AnyWeights) -> bool:
        weights = Weights._of(weights)
        return self._keep_if(self._handle.setWeights(layer_name, role, weights._fields), (layer_name, role), weights)

    def unset_named_weights(self, weights_name: str) -> bool:
        return self._keep_if(self._handle.unsetNamedWeights(weights_name), (weights_name,), None)

    def get_named_weights(self, weights_name: str) -> Weights:
        return Weights._from_fields(self._handle.getNamedWeights(weights_name), (self, dict(self._kept)))

    def get_weights_prototype(self, weights_name: str) -> Weights:
        return Weights._from_fields(self._handle.getWeightsPrototype(weights_name), None)

    def get_weights_location(self, weights_name: str) -> TensorLocation:
        return TensorLocation(self._handle.getWeightsLocation(weights_name))

    def get_all_weights(self) -> list[str]:
        return list(self._handle.getAllWeights() or [])

    def get_missing_weights(self) -> list[str]:
        return list(self._handle.getMissingWeights() or [])

    def get_all(self) -> tuple[list[str], list[WeightsRole]]:
        return _layers_and_roles(self._handle.getAll())

    def get_missing(self) -> tuple[list[str], list[WeightsRole]]:
        return _layers_and_roles(self._handle.getMissing())

    def refit_cuda_engine(self) -> bool:
        return self.refit_cuda_engine_async(0)

    def refit_cuda_engine_async(self, stream_handle: int) -> bool:
        return bool(self._handle.refitCudaEngineAsync(stream_handle))


def _layers_and_roles(pairs: list[tuple[str, int]]) -> tuple[list[str], list[WeightsRole]]:
    return [layer for layer, _ in pairs], [WeightsRole(role) for _, role in pairs]
