"""Bad input gets one sentence that names the cause, exit status 2, no traceback and no output."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import DATA, group_norm, model

import normviz
from normviz.cli import main

VAE = normviz.example("vae").read_bytes()
SIGNATURE = "(float[2] x) => (float[2] y)"


def external(location, offset=0):
    proto = group_norm()
    tensor = proto.graph.initializer[0]
    onnx.external_data_helper.set_external_data(tensor, "placeholder", offset, len(tensor.raw_data))
    tensor.external_data[0].value = location
    tensor.ClearField("raw_data")
    return proto.SerializeToString()


def functions(count, calls):
    """Each function calls the next."""
    bodies = [" ".join(f"t{c} = local.F{k + 1}(a)" for c in range(calls)) + " b = Neg(t0)" for k in range(count)]
    head = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    text = "".join(f"{head} F{k} (a) => (b) {{ {body} }}" for k, body in enumerate(bodies))
    return model(SIGNATURE, "y = local.F0(x)", functions=text).SerializeToString()


CASES = {
    "is empty": b"",
    "cut short": VAE[: len(VAE) // 2],
    "no graph or no opset": VAE[:-4],
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n",
    "HTML": b"\n<!DOCTYPE html><html></html>",
    "PyTorch checkpoint": b"PK\x03\x04archive/data.pkl",
    "pickle": b"\x80\x02\x8a\nl\xfc\x9cF",
    "safetensors": (40).to_bytes(8, "little") + b'{"weight":{"dtype":"F32"}}',
    "ONNX Runtime's own format": b"\x14\0\0\0ORTM\0\0\0\0",
    "not an ONNX model": b"just some words\n",
    "cycle": model(SIGNATURE, "a = Add(x, y) y = Neg(a)").SerializeToString(),
    "needs 'nowhere'": model(SIGNATURE, "y = Add(x, nowhere)").SerializeToString(),
    "another source too": model(SIGNATURE, "y = Neg(x) y = Abs(x)").SerializeToString(),
    "not valid UTF-8": group_norm().SerializeToString().replace(b"normed", b"n\xffrmed"),
    "'/weights.bin', which is outside": external("/weights.bin"),
    "'sub/../../weights.bin', which is outside": external("sub/../../weights.bin"),
    "past the end": external("weights.bin", 1000),
    "nest more than 24": functions(30, 1),
    "the limit is 1,000,000": functions(20, 3),
}


@pytest.mark.parametrize("words", CASES)
def test_a_bad_file(words, capsys):
    Path("model.onnx").write_bytes(CASES[words])
    Path("weights.bin").write_bytes(bytes(64))
    assert main(["fold", "model.onnx", "-o", "out.onnx"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not Path("out.onnx").exists()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: normviz.load("."), "is a folder"),
        (lambda: normviz.load("absent.onnx"), "No such file"),
        (lambda: normviz.load(42), "not int"),
        (lambda: normviz.load(VAE, target="gpu"), "'standard', 'ort-cpu', 'ort-cuda', 'portable'"),
        (lambda: normviz.load(VAE, max_opset="17"), "whole number"),
        (lambda: normviz.load(VAE).save(None), "path of a file"),
        (lambda: normviz.load(VAE).accept(["a", "b"]), "Unpack a list"),
        (lambda: normviz.example("alexnet"), "Choose from vae"),
    ],
)
def test_a_bad_argument(call, words):
    with pytest.raises(normviz.NormvizError, match=words):
        call()


@pytest.mark.slow
@pytest.mark.parametrize(
    "path",
    [normviz.example("groupnorm"), DATA / "groupnorm_functions_ts17.onnx", DATA / "lrn_3d_odd_ts11.onnx"],
    ids=lambda path: path.stem,
)
def test_damaged_bytes_give_a_result_or_a_clear_error(path):
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(300):
        data = np.fromfile(path, np.uint8)
        data[rng.integers(len(data), size=2)] = rng.integers(128, size=2)
        data.tofile("model.onnx")
        try:
            outcomes.add(type(normviz.fold("model.onnx", "out.onnx")))
        except normviz.NormvizError as error:
            outcomes.add(type(error))
    assert outcomes == {normviz.Review, normviz.NormvizError}


GREEDY = {
    "a huge constant": "big = ConstantOfShape(huge) y = Add(x, big)",
    "many constants": " ".join(f"c{k} = ConstantOfShape(wide)" for k in range(20_000)) + " y = Neg(x)",
    "a size squared again and again": "s0 = Shape(x) "
    + " ".join(f"s{k + 1} = Mul(s{k}, s{k})" for k in range(200))
    + " y = Reshape(x, s200)",
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
@pytest.mark.parametrize("case", GREEDY)
def test_a_greedy_graph_stays_under_a_cap_on_memory_and_processor_time(case):
    onnx.save(model("(float[N] x) => (float[N] y)", GREEDY[case], huge=[2**40], wide=[2**16]), "model.onnx")
    caps = "import resource as r; r.setrlimit(r.RLIMIT_DATA, (1 << 30,) * 2); r.setrlimit(r.RLIMIT_CPU, (60, 60))"
    script = f"import normviz; {caps}; print(normviz.load('model.onnx').matches)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
