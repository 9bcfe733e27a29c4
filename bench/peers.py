"""ResNet-50 in FP16 as cuDNN, torch.compile and XLA run it best.

Each gets random weights, and an input that is already on the device, in FP16 and channels-last. Each function prepares
a peer and returns a function that times it, in milliseconds. Frameworks are imported only by the process that uses one.

Peers prepare side by side, but also tune when they are timed: on a shared GPU they may choose worse kernels.
"""

import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

Measure = Callable[[], float]


def median_gpu_time(launch: Callable[[], object]) -> float:
    """By CUDA events round ten launches in a row, which must go to torch's current stream."""
    import torch

    samples: list[float] = []
    for _ in range(15):
        start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(10):
            launch()
        stop.record()
        stop.synchronize()
        samples.append(start.elapsed_time(stop) / 10)
    return statistics.median(samples[3:])


def prepare_cudnn(batch: int, *, tf32: bool = False) -> Measure:
    """cuDNN's fused convolution + bias + add + ReLU calls."""
    import torch
    from torch.nn.utils.fusion import fuse_conv_bn_eval

    net = _torch_resnet50()
    dtype = torch.float32 if tf32 else torch.float16
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True

    def folded(conv: Any, norm: Any) -> Any:
        return fuse_conv_bn_eval(conv, norm).to("cuda", dtype, memory_format=torch.channels_last)

    def conv_relu(conv: Any, x: Any) -> Any:
        return torch.cudnn_convolution_relu(x, conv.weight, conv.bias, conv.stride, conv.padding, conv.dilation, 1)

    def conv_add_relu(conv: Any, x: Any, addend: Any) -> Any:
        geometry = conv.stride, conv.padding, conv.dilation
        return torch.cudnn_convolution_add_relu(x, conv.weight, addend, 1.0, conv.bias, *geometry, 1)

    stem, classifier = folded(net.conv1, net.bn1), net.fc.to("cuda", dtype)
    blocks = []
    for block in [*net.layer1, *net.layer2, *net.layer3, *net.layer4]:
        last, shortcut = folded(block.conv3, block.bn3), None
        if block.downsample is not None:
            shortcut = folded(*block.downsample)
            last.bias.data += shortcut.bias.data  # A bias of its own would cost the shortcut another kernel.
            shortcut.bias = None
        blocks.append((folded(block.conv1, block.bn1), folded(block.conv2, block.bn2), last, shortcut))

    def run(x: Any) -> Any:
        x = torch.nn.functional.max_pool2d(conv_relu(stem, x), 3, 2, 1)
        for first, second, last, shortcut in blocks:
            x = conv_add_relu(last, conv_relu(second, conv_relu(first, x)), x if shortcut is None else shortcut(x))
        return classifier(x.mean((2, 3)))

    return _as_cuda_graph(run, batch, dtype)


def prepare_torch_compile(batch: int) -> Measure:
    """Inductor, with batch norms folded and weights frozen."""
    import torch
    import torch._inductor.config as inductor
    from torch.fx.experimental.optimization import fuse

    inductor.freezing = True
    model = fuse(_torch_resnet50()).half().cuda().to(memory_format=torch.channels_last)
    return _as_cuda_graph(torch.compile(model, dynamic=False), batch, torch.float16)


def prepare_xla(batch: int) -> Measure:
    """JAX has no events, so this is timed on the host, over enough queued runs to hide their dispatch."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import jax.numpy as jnp

    if jax.default_backend() != "gpu":
        raise RuntimeError("this JAX cannot use the GPU")
    random = np.random.default_rng(0)

    def layer(size: int, inputs: int, outputs: int) -> tuple[Any, Any]:
        weight = random.standard_normal((outputs, size, size, inputs)) * (size * size * inputs) ** -0.5
        return jnp.asarray(weight, jnp.float16), jnp.asarray(random.standard_normal(outputs) * 0.1, jnp.float16)

    def conv(x: Any, parameters: tuple[Any, Any], stride: int = 1) -> Any:
        weight, bias = parameters
        padding = [(weight.shape[1] // 2,) * 2] * 2
        layouts = ("NHWC", "OHWI", "NHWC")
        return jax.lax.conv_general_dilated(x, weight, (stride, stride), padding, dimension_numbers=layouts) + bias

    blocks, strides, channels = [], [], 64
    for width, depth, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for index in range(depth):
            shortcut = layer(1, channels, 4 * width) if index == 0 else None
            blocks.append((layer(1, channels, width), layer(3, width, width), layer(1, width, 4 * width), shortcut))
            strides.append(stride if index == 0 else 1)
            channels = 4 * width
    parameters = layer(7, 3, 64), blocks, jnp.asarray(random.standard_normal((2048, 1000)) / 45, jnp.float16)

    def resnet(parameters: Any, x: Any) -> Any:
        stem, blocks, classifier = parameters
        x = jax.nn.relu(conv(x, stem, 2))
        x = jax.lax.reduce_window(
            x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), [(0, 0), (1, 1), (1, 1), (0, 0)]
        )
        for (first, second, last, shortcut), stride in zip(blocks, strides, strict=True):
            y = conv(jax.nn.relu(conv(jax.nn.relu(conv(x, first)), second, stride)), last)
            x = jax.nn.relu(y + (x if shortcut is None else conv(x, shortcut, stride)))
        return x.mean((1, 2)) @ classifier

    run = jax.jit(resnet)
    images = jnp.asarray(random.standard_normal((batch, 224, 224, 3)), jnp.float16)

    def sample(runs: int = 50) -> float:
        start = time.perf_counter()
        for _ in range(runs):
            logits = run(parameters, images)
        logits.block_until_ready()
        return (time.perf_counter() - start) * 1000 / runs

    def measure() -> float:
        sample(1)  # Compiles and tunes.
        return statistics.median(sample() for _ in range(7))

    return measure


PEERS: dict[str, Callable[[int], Measure]] = {
    "cudnn": prepare_cudnn,
    "torch.compile": prepare_torch_compile,
    "xla": prepare_xla,
}


def _torch_resnet50() -> Any:
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    torch.set_grad_enabled(False)
    return torchvision.models.resnet50().eval()


def _as_cuda_graph(model: Callable[[Any], Any], batch: int, dtype: Any) -> Measure:
    import torch

    images = torch.randn(batch, 3, 224, 224, device="cuda", dtype=dtype).contiguous(memory_format=torch.channels_last)
    return replayed(lambda: model(images))


def replayed(run: Callable[[], object]) -> Measure:
    """Times the replay of a CUDA graph of some PyTorch calls."""
    import torch

    run()  # Compiles.
    torch.cuda.synchronize()

    def measure() -> float:
        stream = torch.cuda.Stream()
        graph = torch.cuda.CUDAGraph()
        with torch.no_grad(), torch.cuda.stream(stream):
            for _ in range(3):
                run()
            with torch.cuda.graph(graph, stream=stream):
                run()
            return median_gpu_time(graph.replay)

    def best_of_two_tunings() -> float:
        """torch keeps cuDNN's choices for each thread, so a new one tunes again."""
        with ThreadPoolExecutor(1) as thread:
            return min(measure(), thread.submit(measure).result())

    return best_of_two_tunings
