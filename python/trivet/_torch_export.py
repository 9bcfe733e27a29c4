"""Turns a PyTorch module into a network whose weights are the entries of its state_dict, by name and as they are."""

import contextlib
import dataclasses
import inspect
import json
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from trivet import _arguments as arguments
from trivet import _native
from trivet._arguments import Error, NativeRanges
from trivet._refitter import TIED_WEIGHTS

try:
    import onnx_ir as ir
    import onnxscript  # noqa: F401 (the exporter's)
except ImportError as error:
    raise Error("compiling a torch.nn.Module needs PyTorch's ONNX exporter: pip install onnxscript") from error

# By input name and axis, the least and the greatest size.
_Axes = dict[str, dict[int, tuple[int, int]]]


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """A module that takes and returns only tensors."""

    def __init__(self, module: torch.nn.Module, example_inputs: Any) -> None:
        super().__init__()
        self.module = module
        self.inputs: dict[str, torch.Tensor] = {}
        call = _bind(module, example_inputs)
        _replace_in_call(call, lambda name, tensor: self.inputs.setdefault(_unused(name, self.inputs), tensor))
        # A function, so that the exporter does not take the examples for attributes.
        self._call: Callable[[Any], tuple[list[Any], dict[str, Any]]] = lambda replace: _replace_in_call(call, replace)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.named_outputs(*tensors).values())

    def named_outputs(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        given = iter(tensors)
        positional, keywords = self._call(lambda _name, _example: next(given))
        result = self.module(*positional, **keywords)
        outputs: dict[str, torch.Tensor] = {}
        has_names = isinstance(result, Mapping) or hasattr(result, "_fields") or dataclasses.is_dataclass(result)
        prefix = "" if has_names else "output"
        _replace(result, prefix, lambda name, tensor: outputs.setdefault(_unused(name, outputs), tensor))
        return outputs


def export(
    module: torch.nn.Module, example_inputs: Any, ranges: NativeRanges, options: _native.BuildOptions
) -> _native.Network:
    """Also notes in `options` what a refit must know."""
    flat = _Flat(module, example_inputs)
    examples, flat.inputs = flat.inputs, {}
    axes = _dynamic_axes(examples, ranges)
    tensors = [_example(tensor, axes[name]) for name, tensor in examples.items()]
    with _evaluating(module):
        outputs = list(flat.named_outputs(*(tensor.clone() for tensor in tensors)))
        if not outputs:
            raise Error(f"{type(module).__name__} returns no tensor")
        program = _run_exporter(flat, tensors, axes)
    _check_ranges(program.exported_program, axes)

    keys, ties = _state_keys(flat)
    if clashes := sorted(examples.keys() & {*keys.values(), *ties}):
        raise Error(
            f"{clashes[0]!r} names both an input and an entry of the state_dict; rename the parameter of forward"
        )
    _rename(program.model.graph, list(examples), outputs, keys, ties)
    options.annotate("keep_constant_nodes", "")
    if ties:
        options.annotate(TIED_WEIGHTS, json.dumps(ties))
    with tempfile.TemporaryDirectory() as folder:
        # The network maps its weights' file, and so outlives the folder.
        file = Path(folder, "module.onnx")
        ir.save(program.model, file, external_data="weights")
        return _native.Network.from_file(arguments.encode_path(file))


def _unused(name: str, taken: Any) -> str:
    while name in taken:
        name += "_"
    return name


def _replace(value: Any, name: str, replace: Callable[[str, torch.Tensor], torch.Tensor]) -> Any:
    """A copy of nested containers with each tensor replaced. A tensor's name is the path to it."""

    def part(key: object, item: Any) -> Any:
        return _replace(item, f"{name}_{key}" if name else str(key), replace)

    if isinstance(value, torch.Tensor):
        return replace(name, value)
    if isinstance(value, Mapping):
        return {key: part(key, item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(value, **{field: part(field, getattr(value, field)) for field in fields})
    if hasattr(value, "_fields"):
        return type(value)(*map(part, value._fields, value))
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(part(*each) for each in enumerate(value))
    return value


def _bind(module: torch.nn.Module, example_inputs: Any) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """The positional arguments with their names, and the keywords."""
    if example_inputs is None:
        raise Error("a torch.nn.Module needs example_inputs: a tensor, a tuple of arguments, or a dict by keyword")
    keywords = dict(example_inputs) if isinstance(example_inputs, Mapping) else {}
    positional = example_inputs if isinstance(example_inputs, tuple | list) else [example_inputs]
    positional = [] if isinstance(example_inputs, Mapping) else positional
    signature = inspect.signature(module.forward)
    try:
        signature.bind(*positional, **keywords)
    except TypeError as error:
        raise Error(f"example_inputs do not fit {type(module).__name__}.forward: {error}") from None
    names = [name for name, each in signature.parameters.items() if each.kind < each.VAR_POSITIONAL]
    names += [f"input_{index}" for index in range(len(names), len(positional))]
    named = list(zip(names, positional, strict=False))
    for name, value in [*named, *keywords.items()]:
        if hasattr(value, "__dlpack__") and not isinstance(value, torch.Tensor):
            raise Error(f"example_inputs: {name!r} must be a torch.Tensor, not {type(value).__name__}")
    return named, keywords


def _replace_in_call(
    call: tuple[list[tuple[str, Any]], dict[str, Any]], replace: Callable[[str, torch.Tensor], torch.Tensor]
) -> tuple[list[Any], dict[str, Any]]:
    return [_replace(value, name, replace) for name, value in call[0]], _replace(call[1], "", replace)


def _dynamic_axes(examples: Mapping[str, torch.Tensor], ranges: NativeRanges) -> _Axes:
    """Those on which any profile departs from the example."""
    shapes: dict[str, list[list[int]]] = {name: [] for name in examples}
    for encoded, *limits in ranges:
        name = arguments.decode_name(encoded)
        if name not in examples:
            raise Error(f"shapes: the module has no input {name!r}; it takes {list(examples)}")
        if any(len(shape) != examples[name].ndim for shape in limits):
            raise Error(f"shapes: {name!r} needs {examples[name].ndim} axes, as its example has")
        shapes[name] += limits
    return {
        name: {
            axis: (min(sizes), max(sizes))
            for axis, sizes in enumerate(zip(*shapes[name], strict=True))
            if set(sizes) != {example.shape[axis]}
        }
        for name, example in examples.items()
    }


def _example(tensor: torch.Tensor, axes: Mapping[int, object]) -> torch.Tensor:
    """A copy with no dynamic size of 1, which the exporter would take for one that broadcasts."""
    repeats = [2 if axis in axes and size == 1 else 1 for axis, size in enumerate(tensor.shape)]
    return tensor.detach().repeat(repeats)


@contextlib.contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    try:
        module.eval()
        with torch.no_grad():
            yield
    finally:
        for each, mode in modes.items():
            each.training = mode


def _run_exporter(flat: _Flat, tensors: list[torch.Tensor], axes: _Axes) -> Any:
    dynamic = tuple(dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in axes.values())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # They are about its own internals.
            # Its optimiser is what folds, transposes and merges weights.
            return torch.onnx.export(
                flat.train(False),
                tuple(tensors),
                dynamo=True,
                optimize=False,
                verbose=False,
                dynamic_shapes=(dynamic,) if any(dynamic) else None,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().split("\n\n")[0]
        raise Error(f"PyTorch cannot export {type(flat.module).__name__}: {reason}") from error


def _check_ranges(program: Any, axes: _Axes) -> None:
    """A module that branches on a size is exported only for the sizes that go the example's way."""
    nodes = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    for node, (name, dynamic) in zip(nodes, axes.items(), strict=True):
        for axis, (least, most) in dynamic.items():
            size = node.meta["val"].shape[axis]
            bounds = None if isinstance(size, int) else program.range_constraints.get(size.node.expr)
            lower, upper = (
                (size, size) if isinstance(size, int) else (bounds.lower, bounds.upper) if bounds else (0, most)
            )
            # The exporter reasons as if every dynamic size were at least 2.
            if lower > max(least, 2) or upper < most:
                limit = f"at most {upper}" if upper < most else f"at least {lower}"
                raise Error(
                    f"shapes: axis {axis} of {name!r} goes from {least} to {most}, but the module treats it as in the "
                    f"example only if it is {limit}"
                )


def _state_keys(flat: _Flat) -> tuple[dict[str, str], dict[str, str]]:
    """The first key of each tensor in the state_dict: by the exporter's names for it, and by its other keys."""
    tensors = dict([*flat.named_parameters(remove_duplicate=False), *flat.named_buffers(remove_duplicate=False)])
    first: dict[int, str] = {}
    state = flat.module.state_dict(keep_vars=True)
    ties = {key: first[id(value)] for key, value in state.items() if first.setdefault(id(value), key) != key}
    return {path: first[id(tensor)] for path, tensor in tensors.items() if id(tensor) in first}, ties


def _rename(graph: Any, inputs: list[str], outputs: list[str], keys: dict[str, str], ties: dict[str, str]) -> None:
    """Makes the state's entries the only initializers, and gives them, the inputs and the outputs their names."""
    initializers = dict(graph.initializers)
    graph.initializers.clear()
    # An output may be an input, a weight or another output, and so needs a value of its own.
    for index, value in enumerate(graph.outputs):
        graph.append(node := ir.node("Identity", [value]))
        node.outputs[0].type, node.outputs[0].shape = value.type, value.shape
        graph.outputs[index] = node.outputs[0]

    weights: dict[str, Any] = {}
    for path, value in initializers.items():
        if path not in keys:
            node = ir.node("Constant", [], {"value": value.const_value})
            node.outputs[0].name = path.removeprefix("module.")
            graph.insert_before(graph[0], node)
            ir.convenience.replace_all_uses_with(value, node.outputs[0])
        elif weights.setdefault(keys[path], value) is not value:
            ir.convenience.replace_all_uses_with(value, weights[keys[path]])
    # An engine passes over the weights that its network has but does not use.
    for key in keys.values():
        weights.setdefault(key, ir.Value(const_value=ir.tensor([0.0])))

    taken = {*inputs, *weights, *ties}
    named = [*zip(graph.outputs, outputs, strict=True)]
    inner = (
        value
        for node in graph.all_nodes()
        for value in node.outputs
        if not value.is_graph_output() or value.graph is not graph
    )
    for value, name in [*named, *((value, value.name) for value in inner if value.name)]:
        value.name = _unused(name, taken)
        taken.add(value.name)
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    for key, value in weights.items():
        value.name = key
        graph.register_initializer(value)
