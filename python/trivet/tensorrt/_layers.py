"""The typed layers."""

from trivet.tensorrt._layer import ILayer, Setting
from trivet.tensorrt._types import Dims, Weights

__all__ = ["IConstantLayer", "IIdentityLayer"]


class IConstantLayer(ILayer):
    shape = Setting(Dims)
    weights = Setting(Weights)


class IIdentityLayer(ILayer):
    pass
