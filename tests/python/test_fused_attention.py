"""Attention becomes one kernel however it is spelt, gives the unfused graph's answers, and near misses stay unfused."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

import trivet
from onnx_helpers import normal, onnxruntime_outputs, parse, precisions_of, relative_error, steps_of

LIMITS = {"fp32": 1e-5, "tf32": 3e-3, "fp16": 3e-3, "bf16": 2e-2}
TYPES = {"float32": "float", "float16": "float16", "bool": "bool", "int64": "int64"}
CONSTANTS = {
    "scale": np.float32(0.2),
    "root": np.float32(0.2**0.5),
    "five": np.float32(5),
    "zero": np.float32(0),
    "never": np.float32(-np.inf),
    "lowest": np.finfo(np.float32).min,
    "last": np.array([-1]),
}
PRODUCT = "t = Transpose <perm = [0, 1, 3, 2]> (k)  p = MatMul (q, t)"
PLAIN = "s = Mul (p, scale)"
WEIGH = "w = Softmax (s)  y = MatMul (w, v)"
WEIGH_SAFELY = "w = Softmax (s)  n = IsNaN (w)  z = Where (n, zero, w)  y = MatMul (z, v)"
ADDED = "a = Mul (p, scale)  s = Add (a, mask)"
CHOSEN = "a = Div (p, five)  s = Where (mask, a, never)"


@dataclass
class Case:
    body: str
    inputs: dict
    weights: dict = field(default_factory=dict)
    axes: dict = field(default_factory=dict)  # In place of an input's fixed shape
    outputs: str = "y"
    opset: int = 18

    def model(self):
        shapes = {name: ",".join(map(str, x.shape)) for name, x in self.inputs.items()} | self.axes
        ports = ", ".join(f"{TYPES[x.dtype.name]}[{shapes[name]}] {name}" for name, x in self.inputs.items())
        model = parse(f"({ports}) => ({self.outputs}) {{ {self.body} }}", self.opset, **(CONSTANTS | self.weights))
        for node in model.graph.node:
            node.name = node.output[0]
        return model

    def compile(self, device, precision=None, **options):
        precision = precision or usual_precision(device)
        return trivet.compile(self.model().SerializeToString(), device=device, precision=precision, **options)

    def check(self, device, precision=None, fused=1, **options):
        engine = self.compile(device, precision, **options)
        assert len(attention_steps(engine)) == fused
        self.check_answers(engine, LIMITS[precision or usual_precision(device)])
        return engine

    def check_answers(self, engine, limit, inputs=None):
        inputs = inputs or self.inputs
        outputs = engine.run(inputs)
        for name, want in onnxruntime_outputs(self.model(), inputs).items():
            assert outputs[name].shape == want.shape
            np.testing.assert_array_equal(np.isnan(outputs[name]), np.isnan(want))
            assert relative_error(np.nan_to_num(outputs[name]), np.nan_to_num(want)) < limit, name


def usual_precision(device):
    """A GPU has no kernel for exact FP32."""
    return "fp32" if device == "cpu" else "fp16"


def attention_steps(engine):
    return [step for step in steps_of(engine) if step["tactic"].startswith("attention")]


def loops_of(engine):
    return [step["name"] for step in steps_of(engine) if step["tactic"] == "loop"]


def qkv(batch=2, heads=3, queries=21, keys=37, depth=32, features=None, key_heads=None):
    shared = batch, key_heads or heads, keys
    return {
        "q": normal(batch, heads, queries, depth),
        "k": normal(*shared, depth, seed=1),
        "v": normal(*shared, features or depth, seed=2),
    }


def keep(*shape):
    """Each row keeps its last key, which is in a kernel's last block."""
    return (normal(*shape) > -0.3) | (np.arange(shape[-1]) == shape[-1] - 1)


def additive(mask, never=-np.inf):
    return np.where(mask, 0, never).astype(np.float32)


def scored(score, mask=None, weigh=WEIGH, **sizes):
    return Case(f"{PRODUCT}  {score}  {weigh}", qkv(**sizes) | ({} if mask is None else {"mask": mask}))


def shapes(**lists):
    return {name: np.array(sizes) for name, sizes in lists.items()}


@pytest.mark.parametrize(
    ("depth", "features", "queries", "keys"),
    [
        (32, 32, 1, 1),
        (40, 40, 65, 77),
        (64, 64, 197, 197),
        (64, 64, 1, 513),
        (80, 80, 129, 63),
        (96, 48, 7, 300),
        (128, 128, 64, 256),
        (160, 160, 33, 129),
        (512, 512, 67, 131),
        (5, 3, 601, 9),
    ],
)
def test_head_sizes_and_lengths(device, depth, features, queries, keys):
    sizes = {"depth": depth, "features": features, "queries": queries, "keys": keys, "heads": 2}
    case = scored(ADDED, additive(keep(2, 1, 1, keys)), **sizes)
    replace(case, weights={"scale": np.float32(depth**-0.5)}).check(device)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize(("depth", "keys"), [(64, 261), (40, 13)])
def test_other_precisions(device, precision, depth, keys):
    scored(CHOSEN, keep(2, 1, 70, keys), depth=depth, queries=70, keys=keys).check(device, precision)


GROUPED = """
    k5 = Reshape (k, apart)  k6 = Expand (k5, spread)  k7 = Reshape (k6, joined)
    v5 = Reshape (v, apart)  v6 = Expand (v5, spread)  v7 = Reshape (v6, joined)
    t = Transpose <perm = [0, 1, 3, 2]> (k7)  p = MatMul (q, t)  s = Mul (p, scale)
    w = Softmax (s)  y = MatMul (w, v7)"""
SPELLINGS = {
    "no scale": scored("s = Identity (p)", depth=8),
    "scales first": Case(
        f"a = Mul (q, root)  t = Transpose <perm = [0, 1, 3, 2]> (k)  b = Mul (root, t)  s = MatMul (a, b)  {WEIGH}",
        qkv(),
    ),
    "a mask for each query": scored(ADDED, additive(keep(2, 1, 21, 37), -10000)),
    "a mask of the queries alone": scored(ADDED, normal(21, 1)),
    "a boolean mask": scored(CHOSEN, keep(2, 1, 1, 37)),
    "a mask of integers": scored(
        "m = Cast <to = 9> (mask)  a = Mul (p, scale)  s = Where (m, a, lowest)", keep(21, 37).astype(np.int64)
    ),
    "causal": replace(
        scored(
            "a = Mul (p, scale)  r = Range (i0, n, i1)  c = Unsqueeze (r, last)  m = LessOrEqual (r, c)"
            "  s = Where (m, a, never)",
            queries=300,
            keys=300,
        ),
        weights={"i0": np.int64(0), "i1": np.int64(1), "n": np.int64(300)},
    ),
    "a relative bias": replace(
        scored("b = Add (bias, mask)  s = Add (p, b)", additive(keep(2, 1, 1, 37)), depth=8),
        weights={"bias": normal(1, 3, 21, 37)},
    ),
    "a scale for each head, and a cap": replace(
        scored("a = Mul (p, slopes)  b = Tanh (a)  s = Mul (b, five)"), weights={"slopes": normal(3, 1, 1) / 9}
    ),
    "the maximum taken off": scored("a = Mul (p, scale)  m = ReduceMax (a, last)  s = Sub (a, m)"),
    "one head for all keys": scored(PLAIN, key_heads=1),
    "grouped heads": Case(
        GROUPED,
        qkv(heads=6, key_heads=2),
        shapes(apart=[2, 2, 1, 37, 32], spread=[2, 2, 3, 37, 32], joined=[2, 6, 37, 32]),
    ),
    "heads that take turns": Case(
        GROUPED,
        qkv(heads=6, key_heads=2),
        shapes(apart=[2, 1, 2, 37, 32], spread=[2, 3, 2, 37, 32], joined=[2, 6, 37, 32]),
    ),
    "keys for the whole batch": Case(f"{PRODUCT}  {PLAIN}  {WEIGH}", qkv(batch=1) | {"q": qkv()["q"]}),
    "a mask that makes the batch": scored(ADDED, additive(keep(4, 1, 1, 37)), batch=1),
    "heads in the batch": Case(
        """t = Transpose <perm = [0, 2, 1]> (k)  p = MatMul (q, t)  a = Reshape (p, apart)  b = Add (a, mask)
        s = Reshape (b, joined)"""
        + WEIGH,
        {name: x.reshape(6, -1, 8) for name, x in qkv(depth=8).items()} | {"mask": additive(keep(2, 1, 21, 37))},
        shapes(apart=[2, 3, 21, 37], joined=[6, 21, 37]),
    ),
    "windows": replace(
        scored(
            "a = Reshape (p, apart)  b = Add (a, mask)  s = Reshape (b, joined)", normal(2, 1, 21, 37), batch=4, depth=8
        ),
        weights=shapes(apart=[2, 2, 3, 21, 37], joined=[4, 3, 21, 37]),
    ),
    "matrices": Case(
        f"t = Transpose (k)  p = MatMul (q, t)  {PLAIN}  {WEIGH}", {name: x[0, 0] for name, x in qkv().items()}
    ),
    "values first": scored(
        PLAIN,
        weigh="""w = Softmax (s)  a = Transpose <perm = [0, 1, 3, 2]> (w)  b = Transpose <perm = [0, 1, 3, 2]> (v)
        y = MatMul (b, a)""",
    ),
    "einsum": Case(
        f'p = Einsum <equation = "bhqd,bhkd->bhqk"> (q, k)  {PLAIN}  w = Softmax (s)'
        '  y = Einsum <equation = "bhqk,bhkd->bqhd"> (w, v)',
        qkv(),
    ),
    "the operator": Case(
        "y = Attention <is_causal = 1> (q, k, v, mask)",
        qkv(heads=6, key_heads=2, queries=37) | {"mask": keep(2, 1, 37, 37) | np.eye(37, dtype=bool)},
        opset=23,
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings(device, name):
    SPELLINGS[name].check(device)


@pytest.mark.parametrize(
    "name", ["scales first", "one head for all keys", "grouped heads", "a relative bias", "causal"]
)
def test_no_operand_is_scaled_or_repeated_in_memory(name):
    assert loops_of(SPELLINGS[name].compile("cpu")) == []


def test_grouped_heads_are_scaled_and_narrowed_before_they_are_repeated(device):
    case = SPELLINGS["grouped heads"]
    body = case.body.replace("p = MatMul (q, t)", "u = Mul (t, tiny)  p = MatMul (q, u)")
    inputs = case.inputs | {"k": case.inputs["k"] * np.float32(6e4)}
    case = replace(case, body=body, inputs=inputs, weights=case.weights | {"tiny": np.float32(1 / 6e4)})
    engine = case.compile(device, layer_precisions={"p": "fp16", "y": "fp16"})
    assert [step["precision"] for step in attention_steps(engine)] == ["float16"]
    assert not any("k6" in step["nodes"] for step in steps_of(engine))
    case.check_answers(engine, LIMITS["fp16"])


def test_a_model_of_halves(device):
    inputs = {name: x.astype(np.float16) for name, x in qkv().items()}
    body = f"""{PRODUCT}  a = Mul (p, half)  s = Cast <to = 1> (a)
        w = Softmax (s)  h = Cast <to = 10> (w)  y = MatMul (h, v)"""
    Case(body, inputs, {"half": np.float16(0.25)}).check(device, "fp16")


def blind_rows():
    """Some queries see nothing, and some only the first or the last block of keys."""
    mask = keep(2, 1, 21, 300)
    mask[0, 0, 3] = mask[1, 0, 20] = mask[0, 0, 5, :290] = mask[0, 0, 6, 9:] = False
    return mask


@pytest.mark.parametrize(
    ("never", "weigh"),
    [(-np.inf, WEIGH), (-np.inf, WEIGH_SAFELY), (CONSTANTS["lowest"], WEIGH), (-1e30, WEIGH_SAFELY)],
    ids=["nan", "zeros", "the mean", "the mean though guarded"],
)
def test_rows_that_are_fully_masked(device, never, weigh):
    case = scored(ADDED, additive(blind_rows(), never), weigh, keys=300)
    row = case.check(device).run(case.inputs)["y"][0, :, 3]
    want = case.inputs["v"][0].mean(1) if np.isfinite(never) else np.nan if weigh == WEIGH else 0
    np.testing.assert_allclose(row, np.broadcast_to(want, row.shape), atol=2e-3)


def test_the_operator_gives_zeros_for_a_mask_but_keeps_a_nan(device):
    case = Case("y = Attention (q, k, v, mask)", qkv(keys=300) | {"mask": blind_rows()}, opset=23)
    case.inputs["q"][1, 2, 4, 0] = np.nan
    engine = case.compile(device)
    y = engine.run(case.inputs)["y"]
    assert len(attention_steps(engine)) == 1
    assert not y[0, :, 3].any()
    assert np.isnan(y[1, 2, 4]).all() and np.isnan(y).sum() == 32


def test_a_guard_hides_a_nan_as_it_does_unfused(device):
    case = scored(PLAIN, weigh=WEIGH_SAFELY)
    case.inputs["q"][1, 2, 4, 0] = np.nan
    assert not case.check(device).run(case.inputs)["y"][1, 2, 4].any()


def test_a_cache_and_every_size_dynamic(device):
    def step(batch, new, cached):
        past = {f"past_{name}": x for name, x in qkv(batch, keys=cached, depth=64).items() if name != "q"}
        return (
            qkv(batch, queries=new, keys=new, depth=64) | past | {"mask": additive(keep(batch, 1, new, cached + new))}
        )

    case = Case(
        f"""keys = Concat <axis = 2> (past_k, k)  values = Concat <axis = 2> (past_v, v)
        t = Transpose <perm = [0, 1, 3, 2]> (keys)  p = MatMul (q, t)  {ADDED}
        w = Softmax (s)  y = MatMul (w, values)""",
        step(2, 3, 5),
        axes=dict.fromkeys("qkv", "batch,3,new,64")
        | {"past_k": "batch,3,cached,64", "past_v": "batch,3,cached,64", "mask": "batch,1,new,total"},
        outputs="y, keys, values",
    )
    engine = case.check(device)
    for sizes in [(1, 1, 0), (1, 131, 0), (3, 1, 512), (1, 70, 201)]:
        case.check_answers(engine, LIMITS[usual_precision(device)], step(*sizes))


def test_sizes_that_may_broadcast_or_be_empty(device):
    axes = {"q": "a,3,b,32", "k": "c,3,d,32", "v": "e,3,f,32", "mask": "g,1,h,i"}
    case = replace(scored(ADDED, additive(keep(2, 1, 21, 37))), axes=axes)
    engine = case.check(device)
    for name in axes:
        case.check_answers(engine, LIMITS[usual_precision(device)], case.inputs | {name: case.inputs[name][:1]})
    case.check_answers(engine, LIMITS[usual_precision(device)], case.inputs | {"mask": normal(2, 1, 1, 1)})
    no_keys = engine.run(qkv(keys=0) | {"mask": normal(2, 1, 21, 0)})["y"]
    np.testing.assert_array_equal(no_keys, np.zeros((2, 3, 21, 32)))
    assert engine.run(qkv(queries=0) | {"mask": normal(2, 1, 0, 37)})["y"].shape == (2, 3, 0, 32)


def test_inside_a_loop(device):
    body = f"""t = Transpose <perm = [0, 1, 3, 2]> (k)  mask = Where (allowed, zero, never)
        y = Loop (turns, , q) <body = turn (int64 i, bool go, float[2,3,21,32] old)
        => (bool on, float[2,3,21,32] new) {{
            on = Identity (go)  p = MatMul (old, t)  {ADDED}  w = Softmax (s)  new = MatMul (w, v)
        }}>"""
    Case(body, qkv() | {"allowed": keep(21, 37)}, {"turns": np.int64(2)}).check(device)


NEAR_MISSES = {
    "a softmax of the queries": scored(PLAIN, weigh="w = Softmax <axis = 2> (s)  y = MatMul (w, v)"),
    "the weights are an output": replace(scored(PLAIN), outputs="y, w"),
    "the scores have another reader": replace(scored(f"{PLAIN}  other = Relu (p)"), outputs="y, other"),
    "the weights are scaled": scored(PLAIN, weigh="w = Softmax (s)  z = Mul (w, five)  y = MatMul (z, v)"),
    "a guard that is not zero": scored(ADDED, additive(blind_rows()), WEIGH_SAFELY.replace("zero", "scale"), keys=300),
    "a mask after the softmax": scored(
        PLAIN, keep(21, 37), "w = Softmax (s)  z = Where (mask, zero, w)  y = MatMul (z, v)"
    ),
    "transposed weights": scored(
        PLAIN, weigh="w = Softmax (s)  z = Transpose <perm = [0, 1, 3, 2]> (w)  y = MatMul (z, v)", queries=37
    ),
    "untransposed weights on the right": scored(PLAIN, weigh="w = Softmax (s)  y = MatMul (v, w)", queries=32, keys=32),
    "heads that swap": scored("s = Transpose <perm = [1, 0, 2, 3]> (p)", batch=3, depth=8),
    "rows that are cut up": replace(
        scored(
            PLAIN, weigh="a = Reshape (s, cut)  b = Softmax (a)  w = Reshape (b, whole)  y = MatMul (w, v)", keys=38
        ),
        weights=shapes(cut=[2, 3, 42, 19], whole=[2, 3, 21, 38]),
    ),
    "a key that is dropped": replace(
        scored(
            PLAIN,
            weigh="w = Softmax (s)  z = Slice (w, i0, last, last)  u = Slice (v, i0, last, i2)  y = MatMul (z, u)",
        ),
        weights=shapes(i0=[0], i2=[2]),
        axes=dict.fromkeys("kv", "2,3,keys,32"),
    ),
    "scores that are normalised": scored("m = ReduceMax (p, last)  s = Div (p, m)"),
    "weights that are rounded": scored(
        PLAIN, weigh="w = Softmax (s)  a = Mul (w, five)  z = Ceil (a)  y = MatMul (z, v)", keys=3
    ),
    "two layers": Case(
        f"p = MatMul (q, k)  {PLAIN}  {WEIGH}", {"q": normal(21, 32)}, {"k": normal(32, 37), "v": normal(37, 8)}
    ),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    NEAR_MISSES[name].check("cpu", fused=0)


def test_level_zero_fuses_nothing(device):
    scored(PLAIN).check(device, fused=0, optimization_level=0)


def test_threads_and_instruction_sets(monkeypatch):
    case = scored(CHOSEN, keep(2, 1, 150, 300), queries=150, keys=300, features=20)
    one, three = (case.compile("cpu", threads=threads).run(case.inputs)["y"] for threads in (1, 3))
    np.testing.assert_array_equal(one, three)
    for isa in ["baseline", "avx2"]:
        monkeypatch.setenv("TRIVET_CPU_ISA", isa)
        case.check("cpu")


def layer():
    """Self-attention between its projections. The keys have no bias."""
    split = "{0}4 = Reshape ({0}, apart)  {0}h = Transpose <perm = [0, 2, {1}]> ({0}4)"
    body = f"""
        pq = MatMul (x, wq)  q = Add (bq, pq)  {split.format("q", "1, 3")}  qs = Mul (qh, root)
        k = MatMul (x, wk)  {split.format("k", "3, 1")}  ks = Mul (kh, root)
        pv = MatMul (x, wv)  v = Add (pv, bv)  {split.format("v", "1, 3")}
        p = MatMul (qs, ks)  w = Softmax (p)  o = MatMul (w, vh)
        t = Transpose <perm = [0, 2, 1, 3]> (o)  j = Reshape (t, joined)  y = MatMul (j, wo)"""
    weights = {f"w{name}": normal(64, 64, seed=seed) / 8 for seed, name in enumerate("qkvo")}
    weights |= {"bq": normal(64), "bv": normal(64, seed=1)} | shapes(apart=[0, 0, 2, 32], joined=[0, 0, 64])
    return Case(body, {"x": normal(3, 45, 64)}, weights, {"x": "batch,length,64"})


def products_of(engine):
    steps = [step for step in steps_of(engine) if step["tactic"] != "loop"]
    return [sorted(set(step["nodes"]) & {"pq", "k", "pv", "p", "o", "y"}) for step in steps]


def test_a_layer_is_three_kernels(device):
    engine = layer().check(device)
    assert products_of(engine) == [["k", "pq", "pv"], ["o", "p"], ["y"]]
    assert len(loops_of(engine)) <= (0 if device == "cpu" else 2)  # For the input's cast and the output's


def test_projections_merge_behind_a_rotation_and_a_cache(device):
    case = layer()
    rotation = "a, b = Split <axis = 3, num_outputs = 2> (qh)  c = Concat <axis = 3> (b, a)  d = Add (qh, c)"
    case.body = case.body.replace("qs = Mul (qh,", f"{rotation}  qs = Mul (d,")
    case.body = case.body.replace("o = MatMul (w, vh)", "e = Concat <axis = 3> (vh, vh)  o = MatMul (w, e)")
    case.weights |= {"joined": np.array([0, 0, 128]), "wo": normal(128, 8)}
    assert products_of(case.check(device))[0] == ["k", "pq", "pv"]


def test_tokens_first_and_heads_in_the_batch_need_no_copies():
    """As PyTorch's MultiheadAttention has them."""
    split = "{0}3 = Reshape ({0}, apart)  {0}h = Transpose <perm = [1, {1}]> ({0}3)"
    body = f"""
        all = MatMul (x, wx)  q, k, v = Split <axis = 2, num_outputs = 3> (all)
        {split.format("q", "0, 2")}  {split.format("k", "2, 0")}  {split.format("v", "0, 2")}
        p = MatMul (qh, kh)  w = Softmax (p)  o = MatMul (w, vh)
        t = Transpose <perm = [1, 0, 2]> (o)  j = Reshape (t, joined)  y = MatMul (j, wo)"""
    weights = {"wx": normal(32, 96) / 8, "wo": normal(32, 8)} | shapes(apart=[0, -1, 8], joined=[-1, 32])
    assert loops_of(Case(body, {"x": normal(11, 3, 32)}, weights).check("cpu")) == []


def test_the_accuracy_guard_can_raise_its_layers(device):
    case = layer()
    engine = case.compile(device, ["int8", "fp16"], calibration=[case.inputs], max_error=0.012)
    assert len(attention_steps(engine)) == 1
    case.check_answers(engine, 0.012)


def test_merged_projections_refit_one_by_one(device):
    case = layer()
    engine = case.compile(device)
    for name in ["wk", "bv", "wq", "root"]:
        case.weights[name] = (CONSTANTS | case.weights)[name] * np.float32(0.7)
        engine.refit({name: case.weights[name]})
        case.check_answers(engine, LIMITS[usual_precision(device)])


def test_a_refit_cannot_change_what_the_guard_gives():
    engine = scored(PLAIN, weigh=WEIGH_SAFELY).compile("cpu")
    with pytest.raises(trivet.Error, match="zero"):
        engine.refit({"zero": np.ones((), np.float32)})


def test_projections_of_other_inputs_or_precisions_stay_apart(device):
    case = layer()
    engine = case.compile(device, layer_precisions={"pq": "bf16"})
    assert ["k", "pv"] in products_of(engine) and precisions_of(engine)["pq"] == "bfloat16"
    case.check_answers(engine, LIMITS["bf16"])
    case.body = "u = Neg (x)" + case.body.replace("(x, wv)", "(u, wv)")
    assert ["k", "pq"] in products_of(case.check(device))


@pytest.mark.parametrize(("asked", "fused"), [({"p": "bf16", "o": "bf16"}, ["bfloat16"]), ({"o": "bf16"}, [])])
def test_its_products_keep_the_precisions_they_are_given(device, asked, fused):
    case = layer()
    engine = case.compile(device, layer_precisions=asked, precision_constraints="obey")
    assert [step["precision"] for step in attention_steps(engine)] == fused
    case.check_answers(engine, LIMITS["bf16"])


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_the_projections_round_it_are_quantised(device, precision):
    if (device, precision) == ("cpu", "fp8"):
        pytest.skip("a CPU has no FP8 arithmetic")
    case = layer()
    engine = case.compile(device, [precision, "fp16"], calibration=[case.inputs])
    assert products_of(engine) == [["k", "pq", "pv"], ["o", "p"], ["y"]]
    found = precisions_of(engine)
    assert found["k"] == found["y"] == {"int8": "int8", "fp8": "float8_e4m3fn"}[precision]
    assert found["p"] == ("float32" if device == "cpu" else "float16")
    assert len(loops_of(engine)) == 2  # Each quantises an input.
    case.check_answers(engine, {"int8": 0.03, "fp8": 0.1}[precision])
