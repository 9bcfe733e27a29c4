"""Times an engine on a GPU in milliseconds, and raises unless its outputs are PyTorch's."""

import torch

import trivet
from bench.peers import median_gpu_time
from bench.reference import relative_error


def checked_time(
    model: trivet.Model, inputs: dict[str, torch.Tensor], expected: list[torch.Tensor], tolerance: float
) -> float:
    torch.cuda.set_stream(torch.cuda.Stream())
    types = {port.name: getattr(torch, port.dtype.name) for port in [*model.inputs, *model.outputs]}
    tensors = {name: tensor.to("cuda", types[name]) for name, tensor in inputs.items()}
    outputs = {port.name: want for port, want in zip(model.outputs, expected, strict=True)}
    tensors |= {
        name: torch.full(want.shape, torch.nan, dtype=types[name], device="cuda") for name, want in outputs.items()
    }
    addresses = {name: tensor.data_ptr() for name, tensor in tensors.items()}
    stream = torch.cuda.current_stream().cuda_stream
    model.enqueue(addresses, {name: tuple(tensor.shape) for name, tensor in inputs.items()}, stream)
    milliseconds = median_gpu_time(lambda: model.enqueue(addresses, stream=stream))
    for name, want in outputs.items():
        error = relative_error(tensors[name].float().cpu().numpy(), want.cpu().numpy())
        if not error < tolerance:
            raise ValueError(f"the output {name} is wrong: its relative error against PyTorch is {error:.3g}")
    return milliseconds
