"""The registry of plugins, and the creators and plugins that are written in C++."""

import os
from collections.abc import Iterable
from typing import Any

from trivet._native import tensorrt as native
from trivet.tensorrt import _python_plugins
from trivet.tensorrt._enums import TensorRTPhase
from trivet.tensorrt._layer import ILayer, ITensor
from trivet.tensorrt._logger import ILogger, Reporting
from trivet.tensorrt._objects import Owned, Wrapper
from trivet.tensorrt._plugin_interfaces import (
    IPluginCreator,
    IPluginCreatorInterface,
    IPluginCreatorV3One,
    IPluginV2Ext,
    IPluginV3,
    IPluginV3OneCore,
)
from trivet.tensorrt._plugin_types import PluginFieldCollection, plain_fields
from trivet.tensorrt._types import AnyBuffer

__all__ = [
    "IPluginRegistry",
    "IPluginV2Layer",
    "IPluginV3Layer",
    "get_builder_plugin_registry",
    "get_plugin_registry",
    "init_libnvinfer_plugins",
]


class _Namespaced(Wrapper):
    @property
    def plugin_namespace(self) -> str:
        return self._handle.describe()[3] or ""

    @plugin_namespace.setter
    def plugin_namespace(self, namespace: str) -> None:
        # C++ may keep just the pointer.
        self._handle.setPluginNamespace(_namespaces.setdefault(namespace, namespace.encode()))


class _NativeV2(_Namespaced, IPluginV2Ext):
    def __init__(self, handle: Any, *borrowed: object) -> None:
        self._handle, self._borrowed = handle, borrowed
        _, self.plugin_type, self.plugin_version, _, self.num_outputs = handle.describe()

    def serialize(self) -> bytes:
        return bytes(self._handle.serialize())

    def clone(self) -> Any:
        return _wrap_plugin(self._handle.clone(), *self._borrowed)


class _NativeV3(Wrapper, IPluginV3, IPluginV3OneCore):
    def __init__(self, handle: Any, *borrowed: object) -> None:
        self._handle, self._borrowed = handle, borrowed
        _, self.plugin_name, self.plugin_version, self.plugin_namespace, self.num_outputs = handle.describe()

    def clone(self) -> Any:
        return _wrap_plugin(self._handle.clone(), *self._borrowed)


def _wrap_plugin(handle: Any, *borrowed: object) -> Any:
    if handle is None:
        return None
    own = handle.python_side()
    return own if own is not None else (_NativeV3 if handle.describe()[0] else _NativeV2)(handle, *borrowed)


class IPluginV2Layer(ILayer):
    @property
    def plugin(self) -> Any:
        """The network's own clone."""
        return _wrap_plugin(native.plugin_of(self._handle), self._network)


class IPluginV3Layer(ILayer):
    plugin = IPluginV2Layer.plugin


def add_plugin(
    network: Owned, inputs: Iterable[ITensor], shape_inputs: Iterable[ITensor], plugin: object, interface: type
) -> Any:
    data, sizes = ([ITensor._handle_of(tensor) for tensor in tensors] for tensors in (inputs, shape_inputs))
    # The built-in plugins are all of the older kind, though TensorRT's newer versions of some are not.
    if not isinstance(plugin, interface) and (sizes or not isinstance(plugin, _NativeV2)):
        raise TypeError(f"expected an {interface.__name__}, not {type(plugin).__name__}")
    is_newer = isinstance(plugin, IPluginV3)
    if isinstance(plugin, Wrapper):
        handle = plugin._handle
        network._keep(id(plugin), plugin)
    else:
        bridge = _python_plugins.PluginV3(plugin) if is_newer else _python_plugins.PluginV2(plugin)
        handle = native.python_plugin(bridge, is_newer)
    layer = native.add_plugin(network._handle, data, sizes, handle)
    return (IPluginV3Layer if is_newer else IPluginV2Layer)._wrap(layer, network)


class _NativeCreator(_Namespaced):
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        _, self.name, self.plugin_version, _, fields = handle.describe()
        # Only their names and types mean anything.
        self.field_names = PluginFieldCollection._copy_of((name, 0, type, 0) for name, _, type, _ in fields)
        for field, (*_, length) in zip(self.field_names, fields, strict=True):
            field.size = length

    def _create(self, name: str, fields: PluginFieldCollection, phase: TensorRTPhase) -> Any:
        borrowed = list(fields)
        return _wrap_plugin(self._handle.create(name, plain_fields(borrowed), phase), borrowed)


class _NativeCreatorV2(_NativeCreator, IPluginCreator):
    # The phase is for the built-in plugins whose newer versions TensorRT has as IPluginV3.
    def create_plugin(
        self, name: str, field_collection: PluginFieldCollection, phase: TensorRTPhase = TensorRTPhase.BUILD
    ) -> Any:
        return self._create(name, field_collection, phase)

    def deserialize_plugin(self, name: str, serialized_plugin: AnyBuffer) -> Any:
        return _wrap_plugin(self._handle.deserialize(name, serialized_plugin), serialized_plugin)


class _NativeCreatorV3(_NativeCreator, IPluginCreatorV3One):
    def create_plugin(self, name: str, field_collection: PluginFieldCollection, phase: TensorRTPhase) -> Any:
        return self._create(name, field_collection, phase)


def _wrap_creator(handle: Any) -> Any:
    if handle is None:
        return None
    own = handle.python_side()
    return own if own is not None else (_NativeCreatorV3 if handle.describe()[0] else _NativeCreatorV2)(handle)


class IPluginRegistry(Reporting):
    """The process's one, which C++ shares. It keeps the creators that Python registers alive."""

    def __init__(self, handle: Any) -> None:
        self._own(handle)
        self._creators: dict[int, Any] = {}

    @property
    def all_creators(self) -> list[Any]:
        return [_wrap_creator(handle) for handle in self._handle.getAllCreators()]

    all_creators_recursive = all_creators

    @property
    def plugin_creator_list(self) -> list[IPluginCreator]:
        return [creator for creator in self.all_creators if isinstance(creator, IPluginCreator)]

    @property
    def parent_search_enabled(self) -> bool:
        return bool(self._handle.isParentSearchEnabled())

    @parent_search_enabled.setter
    def parent_search_enabled(self, enabled: bool) -> None:
        self._handle.setParentSearchEnabled(bool(enabled))

    def get_creator(self, name: str, version: str, namespace: str = "") -> Any:
        return _wrap_creator(self._handle.getCreator(name, version, namespace))

    def get_plugin_creator(self, type: str, version: str, plugin_namespace: str = "") -> IPluginCreator | None:
        creator = self.get_creator(type, version, plugin_namespace)
        return creator if isinstance(creator, IPluginCreator) else None

    def register_creator(self, creator: IPluginCreatorInterface, plugin_namespace: str = "") -> bool:
        if not isinstance(creator, IPluginCreator | IPluginCreatorV3One):
            raise TypeError(f"expected an IPluginCreator or an IPluginCreatorV3One, not {type(creator).__name__}")
        if isinstance(creator, Wrapper):
            return bool(self._handle.registerCreator(creator._handle, plugin_namespace))
        # It is never dropped, since another thread may be using it while it is deregistered.
        if id(creator) not in self._creators:
            is_newer = isinstance(creator, IPluginCreatorV3One)
            self._creators[id(creator)] = native.python_creator(_python_plugins.Creator(creator), is_newer)
        return bool(self._handle.registerCreator(self._creators[id(creator)], plugin_namespace))

    def deregister_creator(self, creator: IPluginCreatorInterface) -> bool:
        handle = creator._handle if isinstance(creator, Wrapper) else self._creators.get(id(creator))
        return handle is not None and bool(self._handle.deregisterCreator(handle))

    def load_library(self, plugin_path: str | os.PathLike[str]) -> int | None:
        return self._handle.loadLibrary(os.fsencode(plugin_path)) or None

    def deregister_library(self, handle: int) -> None:
        self._handle.deregisterLibrary(handle)


_namespaces: dict[str, bytes] = {}
_registry = IPluginRegistry(native.getPluginRegistry())


def get_plugin_registry() -> IPluginRegistry:
    return _registry


def get_builder_plugin_registry(capability: object = None) -> IPluginRegistry:
    return _registry


def init_libnvinfer_plugins(logger: ILogger | None, namespace: str = "") -> bool:
    succeeded = native.initLibNvInferPlugins(ILogger._adapt(logger), namespace)
    _registry._keep("logger", logger)
    return bool(succeeded)
