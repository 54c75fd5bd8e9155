"""However a save goes, no file is lost: not the source, the earlier output, or the user's decisions."""

import errno
import gc
import itertools
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import assert_same, folded
from model_files import as_float_data, save_external, with_conv

import normviz
from normviz.cli import main
from normviz.files import replace, wire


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

    def write(file, chunks, original=replace._write, **options):
        original(file, ((action(), chunk)[1] for chunk in chunks), **options)

    for name in ("replace", "unlink"):
        monkeypatch.setattr(Path, name, wrapped(getattr(Path, name)))
    monkeypatch.setattr(replace, "_write", write)


def test_a_kill_at_any_point_leaves_the_old_model_or_the_new(review, monkeypatch):
    old, source, snapshots = contents("out/result.onnx"), contents("model.onnx"), []
    before_each_step(monkeypatch, lambda: snapshots.append(shutil.copytree("out", f"killed{len(snapshots)}")))
    new = contents(review.save("out/result.onnx"))
    assert new[0] == [node.op_type for node in folded(with_conv()).graph.node]
    assert len(snapshots) > 3
    assert all(contents(f"{folder}/result.onnx") in (old, new) for folder in snapshots)
    assert contents("model.onnx") == source
    assert not list(Path("out").glob("*.part"))


def saves_that_fail_at_each_step(review, failure):
    """For one step after another, the destination of a save in which that step raises, and what the save raised."""
    for failing in itertools.count():
        steps, raised = itertools.count(), None
        path = Path(shutil.copytree("out", f"failed{failing}"), "result.onnx")

        def fail(steps=steps, failing=failing):
            if next(steps) == failing:
                raise failure

        with pytest.MonkeyPatch.context() as patch:
            before_each_step(patch, fail)
            try:
                review.save(path)
            except (normviz.NormvizError, KeyboardInterrupt) as error:
                raised = error
        yield path, raised
        if next(steps) <= failing:
            break
    assert failing > 3


def test_a_full_disk_at_any_point_is_an_error_that_damages_nothing(review):
    old, new = contents("out/result.onnx"), contents(review.save("whole.onnx"))
    for path, error in saves_that_fail_at_each_step(review, OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))):
        assert error is None or "No space left" in str(error)
        assert contents(path) == (old if error else new)
        assert b".part" not in path.read_bytes()


def test_an_interrupt_at_any_point_leaves_the_old_model_or_the_new(review):
    old, new = contents("out/result.onnx"), contents(review.save("whole.onnx"))
    for path, error in saves_that_fail_at_each_step(review, KeyboardInterrupt()):
        assert not isinstance(error, normviz.NormvizError)
        assert contents(path) in (old, new)
        assert b".part" not in path.read_bytes()


def save_pair(path, megabytes, fill=1):
    proto = with_conv()
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full(megabytes << 20, fill, np.uint8), "bulk"))
    onnx.save(proto, path, save_as_external_data=True, location=f"{Path(path).name}.data")


@pytest.mark.parametrize(("earlier", "free", "succeeds"), [(8, 12, True), (1, 9, True), (8, 7, False)])
def test_a_pair_needs_room_for_one_copy_of_its_data(earlier, free, succeeds, monkeypatch):
    def used():
        return sum(file.stat().st_size for file in Path("out").iterdir())

    def write(file, chunks, original=replace._write, **options):
        content = b"".join(chunks)
        if used() + len(content) > capacity:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        original(file, [content], **options)

    Path("out").mkdir()
    save_pair("model.onnx", 8)
    save_pair("out/result.onnx", earlier, fill=2)
    normviz.fold("model.onnx", "whole.onnx")
    expected, capacity = contents("whole.onnx" if succeeds else "out/result.onnx"), used() + (free << 20)
    monkeypatch.setattr(replace, "_write", write)
    assert main(["fold", "model.onnx", "-o", "out/result.onnx"]) == (0 if succeeds else 2)
    assert contents("out/result.onnx") == expected
    assert sorted(os.listdir("out")) == ["result.onnx", "result.onnx.data"]  # noqa: PTH208


SLOW_SAVER = """
import pathlib, random, sys, time, normviz
rename = pathlib.Path.replace
pathlib.Path.replace = lambda *paths: time.sleep(random.random() / 100) or rename(*paths)
review = normviz.load(sys.argv[1])
for _ in sys.stdin:
    print(review.save("result.onnx"), flush=True)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="only threads take turns there")
def test_two_processes_that_save_to_one_path_leave_the_pair_of_one():
    save_pair("a.onnx", 1, fill=1)
    save_pair("b.onnx", 2, fill=2)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([sys.executable, "-c", SLOW_SAVER, "a.onnx"], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", SLOW_SAVER, "b.onnx"], **pipes) as second,
    ):
        for _ in range(20):
            for saver in (first, second):
                print(file=saver.stdin, flush=True)
            assert all(saver.stdout.readline() for saver in (first, second))
            assert contents("result.onnx") in (contents("a.onnx"), contents("b.onnx"))


def test_a_file_keeps_its_mode(review):
    files = [*Path("out").iterdir(), review.save_decisions("mine.json"), review.report("page.html")]
    for file in files:
        file.chmod(0o640)
    for save, path in (
        (review.save, "out/result.onnx"),
        (review.save_decisions, "mine.json"),
        (review.report, "page.html"),
    ):
        save(path)
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o640}


@pytest.mark.parametrize("link", ["out/latest.onnx", "latest.onnx"])
def test_a_link_is_written_through(review, link):
    Path(link).symlink_to(Path("out/result.onnx").absolute())
    for _ in range(2):
        assert review.save(link) == Path(link).absolute()
    assert Path(link).is_symlink()
    assert contents("out/result.onnx") == contents(review.save("whole.onnx"))
    assert normviz.load(link).model() == review.model()


def test_a_link_beside_other_data_of_the_same_name_is_refused():
    Path("out").mkdir()
    for path in ("model.onnx", "out/result.onnx", "result.onnx"):
        save_pair(path, 1)
    Path("latest.onnx").symlink_to("out/result.onnx")
    with pytest.raises(normviz.NormvizError, match="would take the weights from"):
        normviz.fold("model.onnx", "latest.onnx")


@pytest.mark.parametrize(
    "command",
    [
        "fold model.onnx -o mine.json --decisions mine.json",
        "fold model.onnx -o link --decisions mine.json",
        "report model.onnx -o mine.json --decisions mine.json --no-measure",
        "fold model.onnx -o x.npz --inputs x.npz --verify",
    ],
)
def test_a_file_that_was_read_is_not_written_over(review, command, capsys):
    np.savez("x.npz", x=np.ones((1, 64, 2, 2), np.float32))
    Path("link").symlink_to(review.save_decisions("mine.json"))
    before = [Path(name).read_bytes() for name in ("mine.json", "x.npz")]
    assert main(command.split()) == 2
    assert "holds your decisions, inputs or rules" in capsys.readouterr().err
    assert [Path(name).read_bytes() for name in ("mine.json", "x.npz")] == before


def test_only_decisions_replace_a_decisions_file(review):
    review.load_decisions(review.save_decisions("mine.json"))
    with pytest.raises(normviz.NormvizError, match="holds your decisions"):
        review.save("mine.json")
    review.reject(*review.matches)
    assert "rejected" in review.save_decisions("mine.json").read_text()


@pytest.mark.parametrize("store", [lambda proto: None, as_float_data])
def test_a_model_in_memory_that_protobuf_cannot_serialize_is_saved_with_external_data(store, monkeypatch):
    monkeypatch.setattr(wire, "PROTOBUF_LIMIT", 2000)  # less than the Conv's weight
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(dir="."))
    proto = with_conv()
    store(proto)
    untouched = proto.SerializeToString()
    review = normviz.fold(proto, "out.onnx", verify=True)
    assert Path("out.onnx.data").stat().st_size == 2048
    for result in (onnx.load("out.onnx"), review.model()):
        assert_same(with_conv(), result, 1e-3)
    assert proto.SerializeToString() == untouched
    del review
    gc.collect()
    assert not list(Path(tempfile.tempdir).iterdir())


def test_a_tensor_in_memory_that_only_claims_to_be_huge_is_named():
    proto = with_conv()
    proto.graph.initializer.add(name="hollow", data_type=onnx.TensorProto.FLOAT, dims=[1 << 40], float_data=[1])
    with pytest.raises(normviz.NormvizError, match="'hollow' is damaged"):
        normviz.load(proto)


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("model.onnx", "original"),
        ("link.onnx", "original"),
        ("other.onnx", "original"),
        (".", "folder"),
        ("new/", "folder"),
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
