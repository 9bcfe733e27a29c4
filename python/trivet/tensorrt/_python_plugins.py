"""Takes the library's calls to plugins and creators that are written in Python. What these raise counts as failure."""

from collections.abc import Callable, Sequence
from typing import Any

from trivet.tensorrt._enums import DataType, PluginCapabilityType, TensorRTPhase
from trivet.tensorrt._plugin_interfaces import IPluginResourceContext, IPluginV2DynamicExt, IPluginV3
from trivet.tensorrt._plugin_types import (
    DimsExprs,
    IDimensionExpr,
    IExprBuilder,
    PluginFieldCollection,
    bytes_at,
    descriptions,
    plain_fields,
)

Items = Sequence[Any]


def _check(status: object, method: str) -> None:
    if isinstance(status, int) and status != 0:
        raise RuntimeError(f"the plugin's {method} returned {status}")


def _expect(plugin: object, interface: type) -> Any:
    if not isinstance(plugin, interface):
        raise TypeError(f"expected a plugin that derives from {interface.__name__}, not {type(plugin).__name__}")
    return plugin


def _shapes(handle: Any, ask: Callable[..., Items], *given: Items) -> list[list[Any]]:
    builder = IExprBuilder(handle)
    try:
        lists = [[DimsExprs(IDimensionExpr(builder, size) for size in shape) for shape in each] for each in given]
        return [[size._handle for size in shape] for shape in ask(*lists, builder)]
    finally:
        builder._unchecked = None


class _Plugin:
    target: Any
    build: Any
    runtime: Any

    def supports(self, position: int, tensors: Items, inputs: int) -> bool:
        return bool(self.build.supports_format_combination(position, descriptions(tensors), inputs))

    def configure(self, inputs: Items, outputs: Items) -> None:
        _check(self.build.configure_plugin(descriptions(inputs), descriptions(outputs)), "configure_plugin")

    def workspace_size(self, inputs: Items, outputs: Items) -> int:
        return int(self.build.get_workspace_size(descriptions(inputs), descriptions(outputs)))

    def enqueue(self, inputs: Items, outputs: Items, *addresses: Any) -> None:
        _check(self.runtime.enqueue(descriptions(inputs), descriptions(outputs), *addresses), "enqueue")

    def destroy(self) -> None:
        self.target.destroy()


class PluginV2(_Plugin):
    def __init__(self, plugin: object) -> None:
        self.target = self.build = self.runtime = own = _expect(plugin, IPluginV2DynamicExt)
        self.name, self.version, self.namespace = own.plugin_type, own.plugin_version, own.plugin_namespace
        self.num_outputs = int(own.num_outputs)

    def clone(self) -> "PluginV2":
        return PluginV2(self.target.clone())

    def set_namespace(self, namespace: str) -> None:
        self.target.plugin_namespace = namespace

    def initialize(self) -> None:
        _check(self.target.initialize(), "initialize")

    def terminate(self) -> None:
        self.target.terminate()

    def serialize(self) -> Any:
        state = self.target.serialize()
        return state.encode() if isinstance(state, str) else state

    def output_type(self, index: int, types: Items) -> Any:
        return self.target.get_output_datatype(index, list(map(DataType, types)))

    def output_shape(self, index: int, inputs: Items, builder: Any) -> Items:
        return _shapes(builder, lambda *given: [self.target.get_output_dimensions(index, *given)], inputs)[0]


class PluginV3(_Plugin):
    def __init__(self, plugin: object, phase: TensorRTPhase = TensorRTPhase.BUILD) -> None:
        self.target = _expect(plugin, IPluginV3)
        core = self.target.get_capability_interface(PluginCapabilityType.CORE)
        self.name, self.version, self.namespace = core.plugin_name, core.plugin_version, core.plugin_namespace
        self.runtime = self.target.get_capability_interface(PluginCapabilityType.RUNTIME)
        self.num_outputs = 0
        if phase == TensorRTPhase.BUILD:
            self.build = self.target.get_capability_interface(PluginCapabilityType.BUILD)
            self.num_outputs = int(self.build.num_outputs)

    def clone(self) -> "PluginV3":
        return PluginV3(self.target.clone())

    def attach(self) -> "PluginV3":
        return PluginV3(self.runtime.attach_to_context(IPluginResourceContext()), TensorRTPhase.RUNTIME)

    def output_types(self, types: Items) -> Items:
        return list(self.build.get_output_data_types(list(map(DataType, types))))

    def output_shapes(self, inputs: Items, shape_inputs: Items, builder: Any) -> Items:
        return _shapes(builder, self.build.get_output_shapes, inputs, shape_inputs)

    def aliased_input(self, output: int) -> int:
        return int(self.build.get_aliased_input(output)) if hasattr(self.build, "get_aliased_input") else -1

    def tactics(self) -> Items:
        return [int(tactic) for tactic in self.build.get_valid_tactics()]

    def saved_fields(self) -> Items:
        self._saved = list(self.runtime.get_fields_to_serialize())
        return plain_fields(self._saved)

    def set_tactic(self, tactic: int) -> None:
        _check(self.runtime.set_tactic(tactic), "set_tactic")

    def on_shape_change(self, inputs: Items, outputs: Items) -> None:
        _check(self.runtime.on_shape_change(descriptions(inputs), descriptions(outputs)), "on_shape_change")


class Creator:
    def __init__(self, creator: Any) -> None:
        self.target = creator
        self.name, self.version, self.namespace = creator.name, creator.plugin_version, creator.plugin_namespace
        self._fields = list(getattr(creator, "field_names", ()))
        self.fields = plain_fields(self._fields)

    def create(self, name: str, fields: Items, phase: int | None = None) -> PluginV2 | PluginV3:
        arguments = name, PluginFieldCollection._copy_of(fields)
        if phase is None:
            return PluginV2(self.target.create_plugin(*arguments))
        return PluginV3(self.target.create_plugin(*arguments, TensorRTPhase(phase)), TensorRTPhase(phase))

    def deserialize(self, name: str, address: int, size: int) -> PluginV2:
        return PluginV2(self.target.deserialize_plugin(name, bytes_at(address, size)))
