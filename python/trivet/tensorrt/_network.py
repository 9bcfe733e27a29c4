"""A network, and the calls that add layers to it."""

from trivet.tensorrt._layer import ITensor
from trivet.tensorrt._layers import IConstantLayer, IIdentityLayer
from trivet.tensorrt._network_base import NetworkBase
from trivet.tensorrt._types import AnyDims, AnyWeights, Dims, Weights

__all__ = ["INetworkDefinition"]


class INetworkDefinition(NetworkBase):
    def add_constant(self, shape: AnyDims, weights: AnyWeights) -> IConstantLayer:
        return self._add(IConstantLayer, "Constant", [], shape=Dims(shape), weights=Weights._of(weights))

    def add_identity(self, input: ITensor) -> IIdentityLayer:
        return self._add(IIdentityLayer, "Identity", [input])
