"""Every size and value that inference claims is the one that ONNX Runtime computes."""

import numpy as np
import onnx
import pytest
from graphs import DATA, model, random_feeds, run, weight

import normviz
from normviz.files.source import open_model
from normviz.graph.inference import infer
from normviz.graph.sizes import bind, split

CONSTANTS = {"w": weight(4, 4, 3, 3), "shrink": [1.0, 1, 0.7, 1.4], "half": 0.5, "two": [2], "back": [-1]}
CONSTANTS |= {"low": [-100], "lowest": [-(2**63)], "highest": [2**63 - 1]}
DISPUTED = [
    'y = Resize(x, "", shrink)',
    'y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2, 2], output_padding = [1, 1]>(x, w)',
    'y = MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [2, 2], dilations = [2, 2]>(x)',
    "y, where = MaxPool<ceil_mode = 1, kernel_shape = [2, 2], strides = [5, 5], pads = [0, 0, 1, 1]>(x)",
    "y = Slice(x, low, lowest, two, back)",
    "y = Slice(x, back, highest, two, back)",
    "s = Shape(x) f = Cast<to = 1>(s) g = Mul(f, shrink) h = Mul(g, half) i = Cast<to = 7>(h) y = Cast<to = 1>(i)",
]
EXPORTS = [
    *map(normviz.example, ["vae", "unet"]),
    *(
        DATA / f"{name}.onnx"
        for name in ["groupnorm_nhwc_dynamic_keras2_tf18", "lrn_3d_odd_ts11", "layernorm_keras2_tf15"]
    ),
]


def assert_claims_hold(proto):
    main, feeds = infer(open_model(proto)), random_feeds(proto, 4)
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in main.producers)
    sizes = {}
    for name, array in (feeds | dict(zip(main.producers, run(proto, feeds), strict=True))).items():
        fact = main.fact(name)
        assert fact.rank == array.ndim, name
        claims = list(zip(fact.shape, array.shape, strict=True))
        if fact.value is not None:
            claims += zip(fact.value.ravel().tolist(), array.ravel().tolist(), strict=True)
        for claimed, actual in (pair for pair in claims if pair[0] is not None):
            if isinstance(claimed, int | float):
                assert np.isclose(claimed, actual), name
                continue
            for unknown in split(claimed)[1]:
                sizes.setdefault(unknown, actual)  # each first appears alone, as the size of an axis
            assert bind(claimed, sizes) == actual, name


@pytest.mark.parametrize("body", DISPUTED)
def test_ops_on_which_onnx_and_the_runtime_disagree(body):
    assert_claims_hold(model("(float[N, 4, 10, 5] x) => (float y)", body, **CONSTANTS))


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.stem)
def test_real_exports(path):
    assert_claims_hold(onnx.load(path))


def test_a_repeated_layer_keeps_the_sizes_of_each_of_its_inputs():
    body = "a = ReduceMax<axes = [1]>(x) b = ReduceMax<axes = [1]>(z) c = Tile(x, r) d = Tile(x, r) y = Neg(a)"
    main = infer(open_model(model("(float[N, 4] x, float[N, 4] z, int64[2] r) => (float y)", body)))
    first = {name: main.fact(name).shape[0] for name in "xzabcd"}
    assert first["x"] == first["a"] != first["z"] == first["b"]
    assert first["c"] != first["d"]
