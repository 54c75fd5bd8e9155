"""A file that is something else than was asked for is named as what it is, with what to do about it."""

import gzip
import io
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import model

import normviz
from normviz.cli import main

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 3200\n".encode()
X = np.ones(800, np.float32)


def adding(size=800):
    return model(f"(float[{size}] x) => (float[{size}] y)", "y = Add(x, w)", w=X[:size])


def written(save, *arrays, **named):
    save(content := io.BytesIO(), *arrays, **named)
    return content.getvalue()


def checkpoint(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("m.onnx", ""),
        ("m.data", ""),
        ("x.npz", "--verify --inputs x.npz"),
        ("x.npy", "--verify --inputs x.npy --value x=1"),
        ("rules.py", "--rules rules.py"),
        ("imported_patterns.py", "--rules rules.py"),
    ],
)
def test_a_git_lfs_pointer_is_named_wherever_a_file_is_read(name, flags, capsys, monkeypatch):
    monkeypatch.setattr("sys.path", sys.path.copy())
    onnx.save(adding(), "m.onnx", save_as_external_data=True, location="m.data")
    Path("rules.py").write_text("import imported_patterns")
    Path(name).write_bytes(POINTER)
    assert main(["fold", "m.onnx", "-o", "out.onnx", *flags.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{name} is a Git LFS pointer" in line
    assert "git lfs pull" in line
    assert not Path("out.onnx").exists()


def test_the_text_of_a_pointer_is_not_taken_for_a_small_weight():
    onnx.save(adding(4), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    Path("m.data").write_bytes(POINTER)
    with pytest.raises(normviz.NormvizError, match="Git LFS pointer"):
        normviz.fold("m.onnx", "out.onnx")


INPUTS = {
    "Python objects": written(np.savez, x={"x": X}),
    "holds no array": written(np.savez),
    "other things than arrays": written(checkpoint),
    "a pickle": pickle.dumps({"x": X}),
    "gzip": gzip.compress(b"x"),
    "it is damaged": (40).to_bytes(8, "little") + b'{"x":{"dtype":"F32"}}',
    "HDF5": b"\x89HDF\r\n\x1a\n",
    "an image": b"\x89PNG\r\n\x1a\n",
    "HTML": b"<!DOCTYPE html>",
    "JSON or CSV": b'{"x": [1, 2]}\n',
    "an ONNX model": adding().SerializeToString(),
    "a single ONNX tensor": onnx.numpy_helper.from_array(X, "x").SerializeToString(),
    "is empty": b"",
    "not a file of arrays": X.tobytes(),
    "damaged or cut short": written(np.savez, x=X)[:-40],
}


@pytest.mark.parametrize("words", INPUTS)
def test_only_a_damaged_file_of_inputs_is_called_damaged(words):
    Path("given").write_bytes(INPUTS[words])
    with pytest.raises(normviz.NormvizError) as caught:
        normviz.load(adding()).audit("given")
    cause = str(caught.value).partition("given: ")[2]
    assert words in cause
    assert ("damaged" in cause) == ("damaged" in words)
