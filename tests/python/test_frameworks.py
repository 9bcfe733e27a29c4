"""PyTorch's modules, and the tensors of PyTorch and CuPy."""

import contextlib
import copy
import subprocess
import sys
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import trivet
from onnx_helpers import compile_exact, normal, parse, relative_error

W = normal(4, 3)
DENSE = parse("(float[n, 4] x, float[3] b) => (float[n, 3] y) { p = MatMul(x, w) y = Add(p, b) }", w=W)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture(scope="module")
def torch(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    return torch


@pytest.fixture(scope="module")
def dense(device):
    return compile_exact(DENSE, device)


@pytest.fixture
def compiled(torch, device):
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    return lambda module, examples, **options: trivet.compile(
        module, example_inputs=examples, device=device, precision="fp32", **options
    )


def assert_close(got, want):
    got, want = (each.detach().cpu().numpy() if hasattr(each, "detach") else each for each in (got, want))
    assert got.shape == want.shape
    assert relative_error(got, want) < 1e-4


def fine_tune(torch, module):
    """Changes every float of its state, as training would."""
    for tensor in {id(each): each for each in module.state_dict(keep_vars=True).values()}.values():
        if tensor.is_floating_point():
            tensor.data += 0.05 * torch.rand_like(tensor) * torch.randn_like(tensor).sign()
    return module.state_dict()


def test_no_framework_is_imported():
    program = """
import sys, numpy, trivet
model = trivet.compile(sys.stdin.buffer.read(), device="cpu")
model.refit({"w": numpy.ones((4, 3), "f")})
model.run({"x": numpy.ones((1, 4), "f"), "b": numpy.ones(3, "f")})
sys.exit("torch" in sys.modules or "cupy" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], input=DENSE.SerializeToString(), check=True)


def test_any_dlpack_array_on_the_host_is_taken(dense):
    x, b = normal(2, 4), normal(3)
    assert_close(dense.run({"x": OnlyDLPack(x), "b": b})["y"], x @ W + b)


def test_an_array_on_another_device_is_refused(dense):
    x = OnlyDLPack(normal(2, 4))
    x.__dlpack_device__ = lambda: (2, 7)
    with pytest.raises(trivet.Error, match="'x' is on GPU 7, but the model is on"):
        dense.run({"x": x, "b": normal(3)})


def test_only_a_module_takes_examples():
    with pytest.raises(trivet.Error, match="example_inputs is only for"):
        trivet.compile(DENSE.SerializeToString(), example_inputs=normal(1, 4))


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda x: x[:8].view(2, 4), id="dense"),
        pytest.param(lambda x: x[1:9].view(2, 4), id="not aligned"),
        pytest.param(lambda x: x[:12].view(4, 3).T, id="transposed"),
        pytest.param(lambda x: x[:4].expand(5, 4), id="broadcast"),
        pytest.param(lambda x: x[:0].view(0, 4), id="empty"),
        pytest.param(lambda x: x[:8].view(2, 4).requires_grad_(), id="with a gradient"),
        pytest.param(lambda x: x[:8].view(2, 4)._neg_view(), id="lazily negated"),
        pytest.param(lambda x: sys.modules["torch"].nn.Parameter(x[:8].view(2, 4)), id="a parameter"),
        pytest.param(lambda x: x[:8].view(2, 4).cpu(), id="on the host"),
    ],
)
def test_tensors_give_tensors_in_the_same_place(torch, device, dense, make):
    x, b = make(torch.from_numpy(normal(12)).to(device)), normal(3)
    y = dense.run({"x": x, "b": b})["y"]
    assert y.device == x.device
    torch.testing.assert_close(y.cpu(), x.detach().cpu() @ torch.from_numpy(W) + torch.from_numpy(b))


def test_bad_tensors_are_refused(torch, device, dense):
    good = torch.ones(2, 4, device=device)
    for x, message in [
        (good.double(), r"'x' is float64, but the model takes float32; use \.to\(torch\.float32\)"),
        (good.to("meta"), "'x' is on the device meta"),
        (good.to_sparse(), "'x' cannot be read as a dense tensor"),
        (good.T, '"x"'),
    ]:
        with pytest.raises(trivet.Error, match=message):
            dense.run({"x": x, "b": good[0, :3]})
    assert_close(dense.run({"x": good, "b": good[0, :3]})["y"], np.ones((2, 4), np.float32) @ W + 1)


def test_sizes_may_come_from_data_and_types_need_not_be_numpys(torch, device):
    text = """(bfloat16[n] x, int64[2] shape) => (int64[1, k] where, bfloat16[a, b] same, bool any) {
        where = NonZero(x) same = Reshape(x, shape) count = Size(where) any = Cast<to = 9>(count) }"""
    model = compile_exact(parse(text), device)
    for values, place in [([0, 1.5, 0, -2], device), ([0, 0, 0, 0], device), ([3, 0, 0, 0], "cpu")]:
        x = torch.tensor(values, dtype=torch.bfloat16, device=place)
        got = model.run({"x": x, "shape": torch.tensor([2, 2], device=place)})
        assert torch.equal(got["where"], x.nonzero().T)
        assert torch.equal(got["same"], x.view(2, 2))
        assert torch.equal(got["any"], x.any())


def test_a_run_is_queued_on_the_current_stream_and_can_be_captured(torch, gpu, dense):
    x, b = torch.zeros(2, 4, device="cuda"), torch.zeros(3, device="cuda")
    dense.run({"x": x, "b": b})
    x.add_(0)  # So that the kernel is loaded, which may wait for the GPU.
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        dense.run({"x": x, "b": b})
        torch.cuda._sleep(500_000_000)
        y = dense.run({"x": x.add_(1), "b": b})["y"]
        assert not stream.query()
        assert_close(y, np.ones((2, 4), np.float32) @ W)

    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = dense.run({"x": x, "b": b})["y"]
    x.fill_(3)
    graph.replay()
    assert_close(y, np.full((2, 4), 3, np.float32) @ W)


def test_kernels_see_the_callers_memory_and_streams_keep_their_order(nvrtc, driver, monkeypatch):
    """With stand-ins for the driver and for CuPy, so that it runs on any machine."""

    class Array:
        def __init__(self, shape, dtype="float32"):
            self.shape, self.dtype, self.flags = shape, dtype, SimpleNamespace(c_contiguous=True)
            self.data = SimpleNamespace(ptr=driver.allocate(256))

        def __dlpack_device__(self):
            return 2, 0

    def run_on(handle, is_capturing=False):
        stream = SimpleNamespace(
            ptr=handle, synchronize=lambda: waited.append(handle), is_capturing=lambda: is_capturing
        )
        cuda = SimpleNamespace(Device=contextlib.nullcontext, get_current_stream=lambda: stream)
        monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Array, empty=Array, cuda=cuda))
        tensors = inputs | model.run(inputs)
        assert tensors["y"].shape == (2, 3)
        addresses = {each.data.ptr for each in tensors.values()}
        assert is_capturing or driver.addresses_seen(addresses) == addresses

    with driver.context():
        model, inputs, waited = compile_exact(DENSE, "cuda"), {"x": Array((2, 4)), "b": Array((3,))}, []
        for handle in [0, 0, 2]:  # The last is this thread's own stream.
            run_on(handle)
        with driver.capture(relaxed=True) as handle:  # As CuPy's are, so that it may allocate.
            run_on(handle, is_capturing=True)
        assert waited == [0]
        model = None


def test_cupy_arrays_give_cupy_arrays(gpu, dense):
    cupy = pytest.importorskip("cupy")
    x, b = normal(5, 4), normal(3)
    with cupy.cuda.Stream(non_blocking=True):
        for given in [cupy.asarray(x), cupy.asarray(x.T.copy()).T]:
            y = dense.run({"x": given, "b": b})["y"]
            assert isinstance(y, cupy.ndarray)
            assert_close(y.get(), x @ W + b)
        with pytest.raises(trivet.Error, match="'x' is float64"):
            dense.run({"x": cupy.asarray(x.astype(np.float64)), "b": b})


def test_frameworks_mix_through_dlpack(torch, gpu, dense):
    cupy = pytest.importorskip("cupy")
    x, b = normal(5, 4), normal(3)
    on_gpu = torch.from_numpy(x).cuda()
    assert_close(dense.run({"x": on_gpu, "b": cupy.asarray(b)})["y"], x @ W + b)
    assert_close(dense.run({"b": cupy.asarray(b), "x": on_gpu})["y"].get(), x @ W + b)
    assert_close(dense.run({"x": OnlyDLPack(cupy.asarray(x)), "b": b})["y"], x @ W + b)


def test_a_resnet_is_refitted_from_its_state_dict(torch, compiled, device, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=5)
    module = transformers.ResNetForImageClassification(config)
    shapes = {"pixel_values": [(1, 3, 32, 32), (2, 3, 32, 32), (4, 3, 32, 32)]}
    model = compiled(module, torch.randn(1, 3, 32, 32), shapes=shapes)
    assert all(each.training for each in module.modules())
    used = {key: value.shape for key, value in module.state_dict().items() if "num_batches_tracked" not in key}
    assert {each.name: each.shape for each in model.weights if not each.is_kept} == used

    x = torch.randn(3, 3, 32, 32)
    assert_close(model.run({"pixel_values": x.to(device)})["logits"], module.eval()(x).logits)
    model.save(tmp_path / "engine")
    model = trivet.load(tmp_path / "engine")
    model.refit({key: value.to(device) for key, value in fine_tune(torch, module).items()})
    assert_close(model.run({"pixel_values": x.to(device)})["logits"], module(x).logits)


def test_a_stripped_bert_is_refitted_from_its_state_dict(torch, compiled, device, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    module = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=99, max_position_embeddings=600, **sizes))

    def sentences(*shape):
        mask = (torch.arange(shape[1]) < shape[1] - 2).long().repeat(shape[0], 1)
        return {"input_ids": torch.randint(99, shape), "attention_mask": mask}

    shapes = {name: [(1, 4), (2, 8), (4, 16)] for name in sentences(1, 1)}
    examples = {name: value.to(device) for name, value in sentences(1, 8).items()}
    compiled(copy.deepcopy(module).to(device), examples, shapes=shapes, strip_weights=True).save(tmp_path / "engine")
    model = trivet.load(tmp_path / "engine")
    for shape in [(3, 11), (1, 4)]:
        model.refit(fine_tune(torch, module))
        inputs = sentences(*shape)
        got = model.run({name: value.to(device) for name, value in inputs.items()})
        assert_close(got["logits"], module.eval()(**inputs).logits)


def test_awkward_weights_and_arguments_keep_their_names(torch, compiled):
    class Result(NamedTuple):
        y: object
        rest: object

    class Awkward(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.equal, self.tied, self.unused = (torch.nn.Linear(4, 4) for _ in range(4))
            self.equal.load_state_dict(self.first.state_dict())
            self.tied.weight = self.first.weight
            self.add = torch.nn.Parameter(torch.zeros(4))  # Also the exporter's name for a sum
            self.register_buffer("scale", torch.ones(4))
            self.register_buffer("table", torch.randn(2000, 4), persistent=False)
            self.plain = torch.randn(2000, 4)

        def forward(self, x, pair, factor, ignored):
            folded = (self.table * self.scale + self.plain).mean(0)
            y = self.tied(self.equal(self.first(x))) + self.add + folded
            return Result(y * factor, [y - pair[0] * pair[1], None, x, self.scale])

    module, x = Awkward(), torch.randn(3, 4)
    model = compiled(module, (x, [x, x], 2, x))
    assert [each.name for each in model.inputs] == ["x", "pair_0", "pair_1", "ignored"]

    def check():
        a, b = torch.randn(2, 3, 4)
        got, want = model.run({"x": x, "pair_0": a, "pair_1": b, "ignored": x}), module(x, [a, b], 2, x)
        assert list(got) == ["y", "rest_0", "rest_2", "rest_3"]
        for each, expected in zip(got.values(), [want.y, want.rest[0], x, module.scale], strict=True):
            assert_close(each, expected)

    check()
    model.refit(fine_tune(torch, module))
    check()
    module.tied.weight.data *= 2
    model.refit({key: value for key, value in module.state_dict(keep_vars=True).items() if key != "first.weight"})
    check()
    with pytest.raises(trivet.Error, match=r"'tied\.weight' differs from 'first\.weight'"):
        model.refit(module.state_dict() | {"tied.weight": torch.zeros(4, 4)})
    with pytest.raises(trivet.Error, match=r'no weight "module\.add"'):
        model.refit({"module.add": module.add})


def test_a_module_that_cannot_be_compiled_says_why(torch, compiled):
    class Branches(torch.nn.Module):
        def forward(self, x, on_data=False):
            return x + 1 if (x.sum() if on_data else x.shape[0]) > 4 else x * 2

    x = torch.ones(3)
    for examples, shapes, message in [
        (None, None, "needs example_inputs"),
        ({"y": x}, None, r"do not fit Branches\.forward"),
        (x.numpy(), None, r"'x' must be a torch\.Tensor"),
        (x, {"y": (3,)}, r"no input 'y'; it takes \['x'\]"),
        (x, {"x": (3, 1)}, "'x' needs 1 axes"),
        (x, {"x": [(1,), (3,), (9,)]}, "only if it is at most 4"),
        ((x, True), None, "PyTorch cannot export Branches: .*data-dependent"),
    ]:
        with pytest.raises(trivet.Error, match=message):
            compiled(Branches(), examples, shapes=shapes)
