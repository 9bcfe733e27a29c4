"""ONNX's standard backend interface, in exact FP32. Unlike the rest of Trivet, it needs the `onnx` package.

outputs = trivet.backend.prepare(onnx.load("model.onnx"), "CUDA").run([pixels])
"""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from trivet import _native
from trivet._arguments import Error, open_device
from trivet._compile import compile
from trivet._composites import Port, with_ranks
from trivet._model import Model

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A model that is ready to run. Keywords of `prepare` go to `trivet.compile`."""

    def __init__(self, model: onnx.ModelProto, build: Callable[[bytes], Model]) -> None:
        graph = model.graph
        constants = {tensor.name for tensor in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
        self._inputs = {port.name: Port(port) for port in graph.input if port.name not in constants}
        self._outputs = {port.name: Port(port) for port in graph.output}
        self._build = build
        self._ranks: dict[str, int] = {}
        # Where the model does not give the rank of a sequence's elements, the build must wait for a run to show it.
        self._unranked = copy.deepcopy(model) if any(port.lacks_rank for port in self._inputs.values()) else None
        self.model = None if self._unranked else build(model.SerializeToString())

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays by name, or in the model's order. The result can be indexed by position or by name.

        A sequence is a list of arrays, and an empty optional is None.
        """
        tensors: dict[str, Any] = {}
        for name, value in _by_name(inputs, list(self._inputs)).items():
            tensors |= self._inputs[name].to_tensors(value) if name in self._inputs else {name: value}
        results = self._model_for(tensors).run(tensors)
        outputs = [port.from_tensors(results) for port in self._outputs.values()]
        return base.namedtupledict("Outputs", list(self._outputs))(*outputs)

    def _model_for(self, tensors: Mapping[str, Any]) -> Model:
        if self._unranked is not None:
            ranks = {name: port.rank_in(tensors) for name, port in self._inputs.items() if port.lacks_rank}
            if ranks != self._ranks:
                self.model = self._build(with_ranks(self._unranked, ranks).SerializeToString())
                self._ranks = ranks
        assert self.model is not None
        return self.model


class Backend(base.Backend):
    """Devices are "CPU", "CUDA" and "CUDA:N"."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            open_device(_device_name(device), threads=1)
        except Error:
            return False
        return True

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether Trivet has the model's operators and types. A build may still refuse its shapes or attributes."""
        try:
            _native.Network.from_bytes(model.SerializeToString()).check_operators()
        except Error:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        # ONNX's test runner passes its tolerances too.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        options.setdefault("precision", "fp32")
        return BackendRep(model, partial(compile, device=_device_name(device), **options))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`opset_version` chooses the operator's version; by default, the newest."""
        arrays = {name: np.asarray(value) for name, value in _by_name(inputs, list(filter(None, node.input))).items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        default = onnx.defs.onnx_opset_version() if node.domain in ("", "ai.onnx") else 1
        opset = helper.make_opsetid(node.domain, kwargs.pop("opset_version", default))
        model = helper.make_model(helper.make_graph([node], node.op_type, ports, results), opset_imports=[opset])
        return cls.prepare(model, device, **kwargs).run(arrays)


def _device_name(device: str) -> str:
    parts = re.fullmatch(r"(CPU|CUDA)(?::(\d+))?", str(device).upper())
    if parts is None:
        raise Error(f'the device must be "CPU", "CUDA" or "CUDA:N", not {device!r}')
    return "cpu" if parts[1] == "CPU" else parts[2] or "cuda"


def _by_name(inputs: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, Sequence) else [inputs]
    if len(values) != len(names):
        raise Error(f"got {len(values)} inputs, but the model takes {len(names)}: {list(names)}")
    return dict(zip(names, values, strict=True))


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
