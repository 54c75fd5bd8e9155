"""Whenever a save dies, the source and the earlier output are whole."""

import errno
import itertools
import os
import shutil
from pathlib import Path

import onnx
import pytest
from graphs import folded
from test_files import save_external, with_conv

import normviz
from normviz.files import save


def contents(path):
    model = onnx.load(path)
    return [node.op_type for node in model.graph.node], {t.name: t.raw_data for t in model.graph.initializer}


@pytest.fixture(params=["inline", "external"])
def review(request):
    """A review of model.onnx, and another model already at out/result.onnx."""
    Path("out").mkdir()
    earlier = with_conv()
    earlier.graph.initializer.reverse()
    earlier.graph.initializer[0].raw_data = bytes(len(earlier.graph.initializer[0].raw_data))
    external = {"save_as_external_data": request.param == "external", "size_threshold": 0}
    onnx.save(earlier, "out/result.onnx", location="result.onnx.data", **external)
    onnx.save(with_conv(), "model.onnx", location="model.onnx.data", **external)
    review = normviz.load("model.onnx")
    review.accept_all()
    return review


def before_each_step(monkeypatch, action):
    """Call `action` before every write, rename and removal."""

    def wrapped(function):
        return lambda *args, **kwargs: (action(), function(*args, **kwargs))[1]

    def write(path, chunks, original=save._write, **options):
        original(path, ((action(), chunk)[1] for chunk in chunks), **options)

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, wrapped(getattr(Path, name)))
    monkeypatch.setattr(save, "_write", write)


def test_a_kill_at_any_point_leaves_the_old_model_or_the_new(review, monkeypatch):
    old, source, snapshots = contents("out/result.onnx"), contents("model.onnx"), []
    before_each_step(monkeypatch, lambda: snapshots.append(shutil.copytree("out", f"killed{len(snapshots)}")))
    new = contents(review.save("out/result.onnx"))
    assert new[0] == [node.op_type for node in folded(with_conv()).graph.node]
    assert len(snapshots) > 3
    assert all(contents(f"{folder}/result.onnx") in (old, new) for folder in snapshots)
    assert contents("model.onnx") == source
    assert not list(Path("out").glob("*.part"))


def test_a_full_disk_at_any_point_is_an_error_that_damages_nothing(review):
    old, new = contents("out/result.onnx"), contents(review.save("whole.onnx"))
    for failing in itertools.count():
        steps, folder = itertools.count(), shutil.copytree("out", f"full{failing}")

        def fail(steps=steps, failing=failing):
            if next(steps) == failing:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with pytest.MonkeyPatch.context() as patch:
            before_each_step(patch, fail)
            try:
                review.save(f"{folder}/result.onnx")
                message = "No space left"
            except normviz.NormvizError as error:
                message = str(error)
        assert "No space left" in message
        assert contents(f"{folder}/result.onnx") in (old, new)
        if next(steps) <= failing:
            break
    assert failing > 3


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("model.onnx", "original"),
        ("link.onnx", "original"),
        ("other.onnx", "original"),
        (".", "folder"),
        ("no/x.onnx", "not exist"),
    ],
)
def test_a_destination_that_cannot_serve_is_refused(output, words):
    save_external("model.onnx", location="other.onnx.data")
    Path("link.onnx").symlink_to("model.onnx")
    source = contents("model.onnx")
    with pytest.raises(normviz.NormvizError, match=words):
        normviz.fold("model.onnx", output)
    assert contents("model.onnx") == source
