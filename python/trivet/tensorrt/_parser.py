"""Reads ONNX models into networks, and their weights into refitters."""

import os
from typing import Any, TypeAlias

from trivet._native import tensorrt as native
from trivet.tensorrt._enums import ErrorCode, OnnxParserFlag
from trivet.tensorrt._layer import ITensor
from trivet.tensorrt._logger import ILogger
from trivet.tensorrt._network import INetworkDefinition
from trivet.tensorrt._network_base import narrow_for_old_version
from trivet.tensorrt._objects import Owned, Property, ReadOnly
from trivet.tensorrt._refitter import Refitter
from trivet.tensorrt._types import AnyBuffer

__all__ = ["OnnxParser", "OnnxParserRefitter", "ParserError", "get_nv_onnx_parser_version"]

_Path: TypeAlias = "str | bytes | os.PathLike[str]"


def _encoded(path: "_Path | None") -> bytes | None:
    return None if path is None else os.fsencode(path)


def get_nv_onnx_parser_version() -> int:
    return 100


class ParserError:
    def __init__(self, code: int, desc: str, file: str, func: str, node: int, name: str, operator: str) -> None:
        self._code, self._desc, self._file, self._func = ErrorCode(code), desc, file, func
        self._node, self._name, self._operator = node, name, operator

    def code(self) -> ErrorCode:
        return self._code

    def desc(self) -> str:
        return self._desc

    def file(self) -> str:
        return self._file

    def line(self) -> int:
        return 0

    def func(self) -> str:
        return self._func

    def node(self) -> int:
        return self._node

    def node_name(self) -> str:
        return self._name

    def node_operator(self) -> str:
        return self._operator

    def local_function_stack(self) -> list[str]:
        return []

    def local_function_stack_size(self) -> int:
        return 0

    def __repr__(self) -> str:
        place = f"In node {self._node} with name: {self._name} and operator: {self._operator}"
        return f"{place} ({self._func}): {self._code.name}: {self._desc}"


class _KeepsErrors(Owned):
    num_errors = ReadOnly("getNbErrors", int)

    def get_error(self, index: int) -> ParserError:
        fields = self._handle.getError(index)
        return None if fields is None else ParserError(*fields)  # type: ignore[return-value]

    def clear_errors(self) -> None:
        self._handle.clearErrors()


class OnnxParser(_KeepsErrors):
    """A model's external data is looked for beside `path`."""

    flags = Property("Flags", int)
    num_subgraphs = ReadOnly("getNbSubgraphs", int)

    def __init__(self, network: INetworkDefinition, logger: ILogger) -> None:
        self._network = network
        self._own(native.createParser(INetworkDefinition._handle_of(network), ILogger._adapt(logger)), network, logger)

    def _finish(self, is_parsed: bool) -> bool:
        if is_parsed:
            for i in range(self._network.num_inputs):
                narrow_for_old_version(self._network.get_input(i))
            for i in range(self._network.num_outputs):
                narrow_for_old_version(self._network.get_output(i))
        return is_parsed

    def parse(self, model: AnyBuffer, path: "_Path | None" = None) -> bool:
        return self._finish(self._handle.parse(model, _encoded(path)))

    def parse_from_file(self, model: _Path) -> bool:
        return self._finish(self._handle.parseFromFile(os.fsencode(model), 0))

    def parse_with_weight_descriptors(self, model: AnyBuffer) -> bool:
        return self.parse(model)

    def load_model_proto(self, model: AnyBuffer, path: "_Path | None" = None) -> bool:
        return bool(self._handle.loadModelProto(model, _encoded(path)))

    def load_initializer(self, name: str, data: int, size: int) -> bool:
        return bool(self._handle.loadInitializer(name, data, size))

    def parse_model_proto(self) -> bool:
        return self._finish(self._handle.parseModelProto())

    def supports_operator(self, op_name: str) -> bool:
        return bool(self._handle.supportsOperator(op_name))

    def supports_model_v2(self, model: AnyBuffer, path: "_Path | None" = None) -> bool:
        """Parses the model. The subgraphs are then the runs of nodes that are all supported, or all not."""
        return self.parse(model, path)

    def is_subgraph_supported(self, index: int) -> bool:
        return bool(self._handle.isSubgraphSupported(index))

    def get_subgraph_nodes(self, index: int) -> list[int]:
        return list(self._handle.getSubgraphNodes(index))

    def supports_model(
        self, model: AnyBuffer, path: "_Path | None" = None
    ) -> tuple[bool, list[tuple[list[int], bool]]]:
        is_supported = self.supports_model_v2(model, path)
        runs = [(self.get_subgraph_nodes(i), self.is_subgraph_supported(i)) for i in range(self.num_subgraphs)]
        return is_supported, runs

    def get_layer_output_tensor(self, name: str, i: int) -> ITensor:
        return ITensor._wrap(self._handle.getLayerOutputTensor(name, i), self._network)

    def get_used_vc_plugin_libraries(self) -> list[str]:
        return []

    def set_flag(self, flag: OnnxParserFlag) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: OnnxParserFlag) -> None:
        self.flags &= ~(1 << int(flag))

    def get_flag(self, flag: OnnxParserFlag) -> bool:
        return bool(self.flags >> int(flag) & 1)

    def set_builder_config(self, config: Any) -> bool:
        return True


class OnnxParserRefitter(_KeepsErrors):
    """Gives a refitter all of a model's weights. `refit_cuda_engine` then puts them into the engine."""

    def __init__(self, refitter: Refitter, logger: ILogger) -> None:
        self._own(native.createParserRefitter(Refitter._handle_of(refitter), ILogger._adapt(logger)), refitter, logger)

    def refit_from_bytes(self, model: AnyBuffer, path: "_Path | None" = None) -> bool:
        return bool(self._handle.refitFromBytes(model, _encoded(path)))

    def refit_from_file(self, model: _Path) -> bool:
        return bool(self._handle.refitFromFile(os.fsencode(model)))
