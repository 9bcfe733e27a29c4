"""The classes that a plugin written in Python derives from. Methods without a default are the program's to define."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from trivet.tensorrt._enums import DataType, PluginCapabilityType, TensorRTPhase
from trivet.tensorrt._plugin_types import (
    DimsExprs,
    DynamicPluginTensorDesc,
    IExprBuilder,
    PluginFieldCollection,
    PluginTensorDesc,
)

# fmt: off
__all__ = [
    "IPluginCapability", "IPluginCreator", "IPluginCreatorInterface", "IPluginCreatorV3One", "IPluginResourceContext",
    "IPluginV2", "IPluginV2DynamicExt", "IPluginV2Ext", "IPluginV3", "IPluginV3OneBuild", "IPluginV3OneBuildV2",
    "IPluginV3OneCore", "IPluginV3OneRuntime",
]
# fmt: on

Fixed = Sequence[PluginTensorDesc]
Dynamic = Sequence[DynamicPluginTensorDesc]


class IPluginV2:
    plugin_type: str
    plugin_version: str
    plugin_namespace: str = ""
    num_outputs: int
    tensorrt_version = 101600

    def initialize(self) -> int | None:
        return 0

    def terminate(self) -> None:
        pass

    def destroy(self) -> None:
        pass

    @property
    def serialization_size(self) -> int:
        return len(self.serialize())

    if TYPE_CHECKING:

        def serialize(self) -> bytes: ...
        def clone(self) -> "IPluginV2": ...


class IPluginV2Ext(IPluginV2):
    if TYPE_CHECKING:

        def get_output_datatype(self, index: int, input_types: Sequence[DataType]) -> DataType: ...


class _Running:
    if TYPE_CHECKING:

        def enqueue(
            self,
            input_desc: Fixed,
            output_desc: Fixed,
            inputs: list[int],
            outputs: list[int],
            workspace: int,
            stream: int,
        ) -> int | None: ...


class IPluginV2DynamicExt(IPluginV2Ext, _Running):
    def configure_plugin(self, inp: Dynamic, out: Dynamic) -> None:
        pass

    def get_workspace_size(self, input_desc: Fixed, output_desc: Fixed) -> int:
        return 0

    if TYPE_CHECKING:

        def get_output_dimensions(self, index: int, inputs: list[DimsExprs], builder: IExprBuilder) -> DimsExprs: ...
        def supports_format_combination(self, pos: int, in_out: Fixed, num_inputs: int) -> bool: ...


class IPluginCapability:
    pass


class IPluginV3:
    def get_capability_interface(self, type: PluginCapabilityType) -> Any:
        return self

    def destroy(self) -> None:
        pass

    if TYPE_CHECKING:

        def clone(self) -> "IPluginV3": ...


class IPluginV3OneCore(IPluginCapability):
    plugin_name: str
    plugin_version: str
    plugin_namespace: str = ""


class IPluginV3OneBuild(IPluginCapability):
    DEFAULT_FORMAT_COMBINATION_LIMIT = format_combination_limit = 100
    num_outputs: int
    timing_cache_id: str = ""
    metadata_string: str = ""

    def configure_plugin(self, inp: Dynamic, out: Dynamic) -> None:
        pass

    def get_workspace_size(self, inp: Dynamic, out: Dynamic) -> int:
        return 0

    def get_valid_tactics(self) -> Sequence[int]:
        return []

    if TYPE_CHECKING:

        def get_output_data_types(self, input_types: Sequence[DataType]) -> Sequence[DataType]: ...
        def get_output_shapes(
            self, inputs: list[DimsExprs], shape_inputs: list[DimsExprs], builder: IExprBuilder
        ) -> Sequence[DimsExprs]: ...
        def supports_format_combination(self, pos: int, in_out: Dynamic, num_inputs: int) -> bool: ...


class IPluginV3OneBuildV2(IPluginV3OneBuild):
    def get_aliased_input(self, output_index: int) -> int:
        return -1


class IPluginResourceContext:
    """A plugin written in Python is lent nothing, and takes memory from its own libraries."""

    gpu_allocator = None
    error_recorder = None


class IPluginV3OneRuntime(IPluginCapability, _Running):
    def get_fields_to_serialize(self) -> PluginFieldCollection:
        return PluginFieldCollection()

    def set_tactic(self, tactic: int) -> None:
        pass

    def on_shape_change(self, inp: Fixed, out: Fixed) -> None:
        pass

    if TYPE_CHECKING:

        def attach_to_context(self, context: IPluginResourceContext) -> IPluginV3: ...


class IPluginCreatorInterface:
    name: str
    plugin_version: str
    plugin_namespace: str = ""
    field_names: PluginFieldCollection


class IPluginCreator(IPluginCreatorInterface):
    tensorrt_version = IPluginV2.tensorrt_version

    if TYPE_CHECKING:

        def create_plugin(self, name: str, field_collection: PluginFieldCollection) -> IPluginV2: ...
        def deserialize_plugin(self, name: str, serialized_plugin: bytes) -> IPluginV2: ...


class IPluginCreatorV3One(IPluginCreatorInterface):
    if TYPE_CHECKING:

        def create_plugin(
            self, name: str, field_collection: PluginFieldCollection, phase: TensorRTPhase
        ) -> IPluginV3: ...
