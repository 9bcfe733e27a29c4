"""Puts many layers in one network, each with what NumPy says that it gives."""

import itertools

import numpy as np

import trivet as trt
from examples.tensorrt.memory import DeviceArray
from trivet.tensorrt._types import _ARRAY_TYPES, _TYPE_OF_ARRAY
from trt_helpers import build, new_network, run


def ints(*values, dtype=np.int32):
    return np.array(values, dtype)


def floats(*values):
    return np.array(values, np.float32)


class Sheet:
    """With `batch`, the network has an implicit one: inputs and expected values have it, and constants do not."""

    def __init__(self, batch=None):
        self.builder, self.network = new_network(0 if batch else 1)
        self.batch = batch
        if batch:
            self.builder.max_batch_size = batch + 1
        self.random = np.random.default_rng(0)
        self.inputs, self.ranges, self.expected = {}, {}, {}

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def input(self, value, dynamic=()):
        name = f"input {len(self.inputs)}"
        self.inputs[name] = value
        shape = [-1 if axis in dynamic else size for axis, size in enumerate(value.shape)]
        if dynamic:
            self.ranges[name] = [
                [own if size >= 0 else own + more for size, own in zip(shape, value.shape, strict=True)]
                for more in (-1, 1, 2)
            ]
        return self.network.add_input(name, _TYPE_OF_ARRAY[value.dtype], shape[1:] if self.batch else shape)

    def random_input(self, *shape, dynamic=()):
        value = self.normal(*shape)
        return value, self.input(value, dynamic)

    def constant(self, value):
        value = np.asarray(value, order="C")
        return self.network.add_constant(value.shape, value).get_output(0)

    def add(self, kind, *arguments, inputs=None, **settings):
        """Arguments that are layers stand for their first output."""
        tensor = lambda each: each.get_output(0) if isinstance(each, trt.ILayer) else each  # noqa: E731
        layer = getattr(self.network, f"add_{kind}")(*map(tensor, arguments))
        assert layer is not None, self.builder.logger.errors
        for name, value in settings.items():
            assert hasattr(type(layer), name)
            setattr(layer, name, value)
        for index, each in (inputs or {}).items():
            layer.set_input(index, tensor(each))
        return layer

    def expect(self, layer, *values):
        for index, value in enumerate(values):
            tensor, value = layer.get_output(index), np.asarray(value)
            shown = value.shape[1:] if self.batch else value.shape
            assert tensor.shape != trt.Dims(None), self.builder.logger.errors
            assert all(size in (-1, wanted) for size, wanted in zip(tensor.shape, shown, strict=True)), tensor.name
            self.network.mark_output(tensor)
            self.expected[tensor.name] = value

    def run_batch(self):
        results = {
            name: DeviceArray(np.zeros_like(value, _ARRAY_TYPES[self.engine.get_binding_dtype(name)], "C"))
            for name, value in self.expected.items()
        }
        memory = results | {name: DeviceArray(value) for name, value in self.inputs.items()}
        assert self.engine.create_execution_context().execute(self.batch, [int(memory[name]) for name in self.engine])
        return {name: array.numpy() for name, array in results.items()}

    def check(self, config=None):
        self.engine = build(self.builder, self.network, shapes=self.ranges, config=config)
        results = self.run_batch() if self.batch else run(self.engine, self.inputs)
        assert not self.builder.logger.errors
        wrong = []
        for name, wanted in self.expected.items():
            got = results[name]
            exact = wanted.dtype.kind != "f"
            fits = got.shape == wanted.shape and got.dtype == (wanted.dtype if wanted.dtype != float else np.float32)
            if not (
                fits and ((got == wanted).all() if exact else np.allclose(got, wanted, 1e-4, 1e-4, equal_nan=True))
            ):
                wrong.append(f"{name} is {got.dtype} {got.shape} {got}, not {wanted.dtype} {wanted.shape} {wanted}")
        assert not wrong, "\n".join(wrong)
        return results


def windows(x, size, stride, before, after, dilation=None, fill=0.0):
    """[taps, ..., positions...] over the last axes of `x`."""
    dilation = dilation or [1] * len(size)
    x = np.pad(x, [(0, 0)] * (x.ndim - len(size)) + list(zip(before, after, strict=True)), constant_values=fill)
    ends = [n - (k - 1) * d for n, k, d in zip(x.shape[-len(size) :], size, dilation, strict=True)]
    return np.stack(
        [
            x[(..., *(slice(t * d, t * d + end, s) for t, d, end, s in zip(tap, dilation, ends, stride, strict=True)))]
            for tap in itertools.product(*map(range, size))
        ]
    )


def convolve(x, kernel, stride=(1, 1), before=(0, 0), after=(0, 0), dilation=None, groups=1):
    taps = windows(x, kernel.shape[2:], stride, before, after, dilation)
    grouped = taps.reshape(len(taps), len(x), groups, kernel.shape[1], -1)
    y = np.einsum("tngcp,goct->ngop", grouped, kernel.reshape(groups, -1, kernel.shape[1], len(taps)))
    return y.reshape(len(x), len(kernel), *taps.shape[3:])


def deconvolve(x, kernel, stride, before, after, dilation=(1, 1), groups=1):
    n, channels, h, w = x.shape
    sizes = [
        (i - 1) * s + (k - 1) * d + 1 for i, s, k, d in zip((h, w), stride, kernel.shape[2:], dilation, strict=True)
    ]
    y = np.zeros((n, groups, kernel.shape[1], sizes[0] + 4, sizes[1] + 4))
    for i, j in np.ndindex(kernel.shape[2:]):
        tap = kernel[:, :, i, j].reshape(groups, channels // groups, -1)
        place = y[..., i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]][..., :h, :w]
        place += np.einsum("ngchw,gco->ngohw", x.reshape(n, groups, -1, h, w), tap)
    return y.reshape(n, -1, *y.shape[3:])[..., before[0] : sizes[0] - after[0], before[1] : sizes[1] - after[1]]


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def standardized(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def interpolated(x, axis, places, cubic=None, exclude_outside=False):
    """At these coordinates: linearly, or by the cubic with this coefficient."""
    taps = np.arange(-2, x.shape[axis] + 2)
    d = abs(np.asarray(places, float)[:, None] - taps)
    weights = np.maximum(1 - d, 0)
    if cubic is not None:
        near, far = ((cubic + 2) * d - cubic - 3) * d * d + 1, cubic * (d - 1) * (d - 2) ** 2
        weights = np.where(d <= 1, near, np.where(d < 2, far, 0))
    if exclude_outside:
        weights *= (taps >= 0) & (taps < x.shape[axis])
        weights /= weights.sum(1, keepdims=True)
    return np.moveaxis(np.tensordot(weights, x.take(taps, axis, mode="clip"), (1, axis)), 0, axis)


def suppressed(boxes, scores, most, overlap, least, limit):
    """For corners [batch, count, classes, 4]."""
    rows = []
    for image, own in enumerate(scores):
        kept = []
        for flat in np.argsort(-own, axis=None, kind="stable")[:limit]:
            box, kind = divmod(flat, own.shape[1])
            a, rivals = boxes[image, box, kind], [boxes[image, other, kind] for k, other in kept if k == kind]
            shared = [np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod() for b in rivals]
            unions = [(a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - s for b, s in zip(rivals, shared, strict=True)]
            if own[box, kind] > least and len(rivals) < most and (np.divide(shared, unions) <= overlap).all():
                kept.append((kind, box))
        rows += [(image, *each) for each in kept]
    return np.array(rows, np.int32)
