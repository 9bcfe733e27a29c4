"""Plugins written in Python. They compute with NumPy, on either device. The fixture `python_creator` registers them."""

import copy
import ctypes

import numpy as np

import trivet as trt
from examples.tensorrt.memory import _cuda, _on_cpu, _runtime

Operation, FieldType = trt.DimensionOperation, trt.PluginFieldType


def move(target, source, size, stream):
    if _on_cpu():
        ctypes.memmove(target, source, size)
        return
    _cuda("cudaMemcpyAsync", target, source, size, _runtime().cudaMemcpyKind.cudaMemcpyDefault, stream)
    _cuda("cudaStreamSynchronize", stream)


def read(address, shape, dtype, stream):
    array = np.empty(tuple(shape), trt.nptype(dtype))
    move(array.ctypes.data, address, array.nbytes, stream)
    return array


def write(address, array, stream):
    array = np.ascontiguousarray(array)
    move(address, array.ctypes.data, array.nbytes, stream)


class Wrap(trt.IPluginV3, trt.IPluginV3OneCore, trt.IPluginV3OneBuild, trt.IPluginV3OneRuntime):
    """Pads the last axis with its own other end: by its field, or by a shape input."""

    destroyed = 0

    def __init__(self, fields=(), fails_in=None):
        trt.IPluginV3.__init__(self)
        self.plugin_name, self.plugin_version, self.plugin_namespace, self.num_outputs = "Wrap", "1", "", 1
        self.fields = {field.name: field for field in fields}
        if fails_in:
            setattr(self, fails_in, lambda *_: 1 / 0)

    def clone(self):
        return copy.copy(self)

    def attach_to_context(self, context):
        return self.clone()

    def destroy(self):
        Wrap.destroyed += 1

    def get_fields_to_serialize(self):
        return trt.PluginFieldCollection(self.fields.values())

    def get_output_data_types(self, input_types):
        return [input_types[0]]

    def get_output_shapes(self, inputs, shape_inputs, builder):
        shape = trt.DimsExprs(inputs[0])
        more = shape_inputs[0][0] if shape_inputs else builder.constant(self.fields["pads"].data.sum())
        shape[len(shape) - 1] = builder.operation(Operation.SUM, shape[len(shape) - 1], more)
        return [shape]

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].desc.type == trt.float16 and in_out[pos].desc.format == trt.TensorFormat.LINEAR

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        x = read(inputs[0], input_desc[0].dims, input_desc[0].type, stream)
        pads = self.fields["pads"].data if self.fields else (0, output_desc[0].dims[-1] - x.shape[-1])
        mode = self.fields["mode"].data.tobytes().decode() if self.fields else "wrap"
        write(outputs[0], np.pad(x, [(0, 0), pads], mode), stream)


class WrapCreator(trt.IPluginCreatorV3One):
    def __init__(self):
        self.name, self.plugin_version = "Wrap", "1"
        names = {"pads": FieldType.INT32, "mode": FieldType.CHAR, "unused": FieldType.FLOAT32}
        self.field_names = trt.PluginFieldCollection([trt.PluginField(n, np.array([]), t) for n, t in names.items()])
        self.phases = []

    def create_plugin(self, name, fc, phase):
        self.phases.append(phase)
        return Wrap(fc)


class Planes(trt.IPluginV2DynamicExt):
    """Adds each channel's number to it, and insists on channels in fours."""

    def __init__(self, state=b"four"):
        self.plugin_type, self.plugin_version, self.num_outputs, self.state = "Planes", "1", 1, state

    def clone(self):
        return Planes(self.state)

    def serialize(self):
        return self.state

    def get_output_datatype(self, index, input_types):
        return input_types[0]

    def get_output_dimensions(self, index, inputs, builder):
        assert [size.is_constant() for size in inputs[0]] == [False, True, True, True]
        return inputs[0]

    def supports_format_combination(self, pos, in_out, num_inputs):
        return in_out[pos].format == trt.TensorFormat.CHW4

    def enqueue(self, input_desc, output_desc, inputs, outputs, workspace, stream):
        assert self.state == b"four"
        batch, channels, *plane = input_desc[0].dims
        x = read(inputs[0], (batch, -(-channels // 4), *plane, 4), input_desc[0].type, stream)
        write(outputs[0], x + np.arange(4 * x.shape[1], dtype=x.dtype).reshape(-1, 1, 1, 4), stream)


class PlanesCreator(trt.IPluginCreator):
    name, plugin_version, field_names = "Planes", "1", trt.PluginFieldCollection()

    def create_plugin(self, name, fc):
        return Planes()

    def deserialize_plugin(self, name, data):
        return Planes(data)
