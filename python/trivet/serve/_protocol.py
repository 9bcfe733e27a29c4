"""The bodies of the KServe v2 protocol, and of Triton's extension of it for binary tensors."""

import itertools
import json
import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from trivet import Error, Model, TensorInfo

VERSION = "1"  # Of every model
_MOST_AXES = 32
_DATATYPES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"{kind.upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}
_JSON_NAMES = {dict: "an object", list: "an array", str: "a string", bool: "true or false", int: "a whole number"}
_JSON_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}}  # By NumPy's kind, but for floats
_Field = TypeVar("_Field")


class Refusal(Exception):
    """Ends a request with an HTTP status and a message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass
class Inference:
    id: str | None
    inputs: dict[str, NDArray[Any]]
    is_binary: dict[str, bool]  # By each output that is wanted


class Signature:
    """Reads one model's requests, and writes its responses."""

    def __init__(self, name: str, model: Model) -> None:
        self._name = name
        self._inputs = {info.name: info for info in model.inputs}
        self._outputs = {info.name: info for info in model.outputs}
        for info in *model.inputs, *model.outputs:
            if info.dtype.name not in _DATATYPES:
                raise Error(f"model {name!r}: {info.name!r} is {info.dtype.name}, for which the protocol has no type")

    def metadata(self) -> dict[str, Any]:
        def described(infos: Mapping[str, TensorInfo]) -> list[dict[str, Any]]:
            return [{"name": info.name, "datatype": _datatype(info), "shape": info.shape} for info in infos.values()]

        tensors = {"inputs": described(self._inputs), "outputs": described(self._outputs)}
        return {"name": self._name, "versions": [VERSION], "platform": "trivet", **tensors}

    def config(self) -> dict[str, Any]:
        """What Triton's clients look for. With a `max_batch_size` of 0, `dims` are whole shapes."""

        def described(infos: Mapping[str, TensorInfo]) -> list[dict[str, Any]]:
            return [
                {"name": info.name, "data_type": f"TYPE_{_datatype(info)}", "dims": info.shape}
                for info in infos.values()
            ]

        tensors = {"input": described(self._inputs), "output": described(self._outputs)}
        return {"name": self._name, "platform": "trivet", "max_batch_size": 0, **tensors}

    def read(self, body: bytes | bytearray, json_length: int | None) -> Inference:
        """Binary tensors follow the first `json_length` bytes, and the arrays refer to them in place."""
        json_length = len(body) if json_length is None else json_length
        if json_length > len(body):
            raise Refusal(400, f"Inference-Header-Content-Length is {json_length}, but the body has {len(body)} bytes")
        try:
            request = json.loads(body[:json_length])
        except (ValueError, RecursionError) as error:
            raise Refusal(400, f"the request is not JSON: {error}") from None

        inputs: dict[str, NDArray[Any]] = {}
        rest = memoryview(body)[json_length:]
        for tensor in _required(request, "inputs", list, "the request"):
            info = self._info_of(tensor, "input", self._inputs, inputs)
            inputs[info.name], rest = _read_tensor(tensor, info, rest)
        if rest:
            raise Refusal(400, f"the body has {len(rest)} bytes more than the inputs' binary_data_size add up to")
        for name in self._inputs:
            if name not in inputs:
                raise Refusal(400, f"input {name!r} is missing; model {self._name!r} takes {list(self._inputs)}")
        return Inference(_optional(request, "id", str, "the request"), inputs, self._wanted(request))

    def write(self, inference: Inference, outputs: Mapping[str, NDArray[Any]]) -> tuple[bytes, int | None]:
        """The body and, if it has binary tensors, the length of its JSON."""
        tensors, binary = [], []
        for name, is_binary in inference.is_binary.items():
            array = outputs[name]
            tensor: dict[str, Any] = {"name": name, "datatype": _datatype(self._outputs[name]), "shape": array.shape}
            if is_binary:
                tensor["parameters"] = {"binary_data_size": array.nbytes}
                binary.append(array.reshape(-1).view(np.uint8).data)
            else:
                tensor["data"] = array.reshape(-1).tolist()
            tensors.append(tensor)
        identity = {} if inference.id is None else {"id": inference.id}
        text = to_json({"model_name": self._name, "model_version": VERSION, **identity, "outputs": tensors})
        return b"".join([text, *binary]), len(text) if binary else None

    def _info_of(self, tensor: Any, kind: str, infos: Mapping[str, TensorInfo], seen: Mapping[str, Any]) -> TensorInfo:
        name = _required(tensor, "name", str, f"each {kind}")
        if name not in infos:
            raise Refusal(400, f"model {self._name!r} has no {kind} {name[:200]!r}; it has {list(infos)}")
        if name in seen:
            raise Refusal(400, f"{kind} {name!r} is listed twice")
        return infos[name]

    def _wanted(self, request: Any) -> dict[str, bool]:
        all_binary = bool(_parameter(request, "binary_data_output", bool, "the request"))
        wanted: dict[str, bool] = {}
        for tensor in _optional(request, "outputs", list, "the request") or []:
            name = self._info_of(tensor, "output", self._outputs, wanted).name
            is_binary = _parameter(tensor, "binary_data", bool, f"output {name!r}")
            wanted[name] = all_binary if is_binary is None else is_binary
        return wanted or dict.fromkeys(self._outputs, all_binary)


def to_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def _datatype(info: TensorInfo) -> str:
    return _DATATYPES[info.dtype.name]


def _optional(record: Any, key: str, kind: type[_Field], owner: str) -> _Field | None:
    if not isinstance(record, dict):
        raise Refusal(400, f"{owner} must be an object, not {reprlib.repr(record)}")
    value = record.get(key)
    if value is None or type(value) is kind:
        return value
    raise Refusal(400, f'"{key}" of {owner} must be {_JSON_NAMES[kind]}, not {reprlib.repr(value)}')


def _required(record: Any, key: str, kind: type[_Field], owner: str) -> _Field:
    value = _optional(record, key, kind, owner)
    if value is None:
        raise Refusal(400, f'{owner} needs "{key}"')
    return value


def _parameter(record: Any, key: str, kind: type[_Field], owner: str) -> _Field | None:
    parameters = _optional(record, "parameters", dict, owner) or {}
    # To ignore these would be to answer another question.
    for unknown in "shared_memory_region", "classification":
        if parameters.get(unknown):
            raise Refusal(400, f'{owner} has the parameter "{unknown}", which this server does not support')
    return _optional(parameters, key, kind, owner)


def _read_tensor(tensor: Any, info: TensorInfo, binary: memoryview) -> tuple[NDArray[Any], memoryview]:
    """Also gives what is left of the binary data."""
    owner = f"input {info.name!r}"
    datatype = _required(tensor, "datatype", str, owner)
    if datatype != _datatype(info):
        raise Refusal(400, f"{owner} has the datatype {datatype[:40]}, but the model takes {_datatype(info)}")
    shape = _required(tensor, "shape", list, owner)
    is_shape = len(shape) <= _MOST_AXES and all(type(size) is int and size >= 0 for size in shape)
    if not is_shape or math.prod(filter(None, shape)) >= 2**59:
        raise Refusal(400, f"{owner} has the shape {reprlib.repr(shape)}, which no tensor can have")
    if len(shape) != len(info.shape) or any(
        fixed not in (-1, size) for fixed, size in zip(info.shape, shape, strict=True)
    ):
        raise Refusal(400, f"{owner} has the shape {shape}, but the model takes {list(info.shape)}")

    size = _parameter(tensor, "binary_data_size", int, owner)
    if size is None:
        return _from_json(_required(tensor, "data", list, owner), shape, info, owner).reshape(shape), binary
    if tensor.get("data") is not None:
        raise Refusal(400, f'{owner} has both "data" and "binary_data_size"')
    if size != (needed := math.prod(shape) * info.dtype.itemsize):
        raise Refusal(400, f"{owner} has a binary_data_size of {size}, but {datatype} of shape {shape} takes {needed}")
    if size > len(binary):
        raise Refusal(400, f"{owner} needs {size} bytes of binary data, but the body has only {len(binary)} left")
    data = np.frombuffer(binary[:size], np.uint8)
    return (data != 0 if datatype == "BOOL" else data.view(info.dtype)).reshape(shape), binary[size:]


def _from_json(data: list[Any], shape: list[int], info: TensorInfo, owner: str) -> NDArray[Any]:
    if data and type(data[0]) is list:
        data = [data]
        for size in shape:
            if any(type(row) is not list or len(row) != size for row in data):
                raise Refusal(400, f"the data of {owner} is nested, but not in the shape {shape}")
            data = list(itertools.chain.from_iterable(data))
    if len(data) != math.prod(shape):
        raise Refusal(400, f"{owner} has {len(data)} elements, but the shape {shape} has {math.prod(shape)}")

    allowed = _JSON_TYPES.get(info.dtype.kind, {int, float})
    if not set(map(type, data)) <= allowed:
        odd = next(element for element in data if type(element) not in allowed)
        raise Refusal(400, f"{owner} holds {reprlib.repr(odd)}, which is not of the datatype {_datatype(info)}")
    try:
        if allowed == {int} and data and (min(data) < np.iinfo(info.dtype).min or max(data) > np.iinfo(info.dtype).max):
            raise OverflowError
        if float not in allowed:
            return np.array(data, info.dtype)
        given = np.array(data, np.float64)
        with np.errstate(over="ignore"):  # It misses some of bfloat16's.
            array = given.astype(info.dtype)
        if (np.isinf(array) != np.isinf(given)).any():
            raise OverflowError
        return array
    except ArithmeticError:
        raise Refusal(400, f"{owner} holds a number outside the range of the datatype {_datatype(info)}") from None
