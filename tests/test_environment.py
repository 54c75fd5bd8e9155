"""A command meets a full disk, an odd name or a signal with one sentence at most, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import group_norm
from model_files import save_external, with_conv

from normviz.cli import main

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's devices, limits and file names"),
]

NORMVIZ = [sys.executable, "-m", "normviz"]
LONG, NOT_UTF8 = "n" * 300, os.fsdecode(b"caf\xe9")


@pytest.fixture
def temporary(monkeypatch):
    """The temporary folder of the commands that the test starts."""
    Path("temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("temporary").absolute()))
    return Path("temporary")


def refusal(command, capsys):
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.mark.parametrize("room", [0, 100, 20_000, 50_000], ids=["none", "no model", "no inputs", "no outputs"])
def test_a_full_temporary_folder(room, temporary):
    import resource

    wider = "y = Add(scaled, beta)", "z = Add(scaled, beta) y = Concat<axis = 0>(z, z)"
    onnx.save(group_norm(wider, shape="1, 8, 32, 32"), "model.onnx")
    done = subprocess.run(
        [*NORMVIZ, "fold", "model.onnx", "-o", "out.onnx", "--verify"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2
    assert "Cannot write to the temporary folder" in line
    assert not list(temporary.glob("normviz*"))


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_full_standard_output(flags, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    onnx.save(with_conv(), "model.onnx")
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*NORMVIZ, "scan", "model.onnx", *flags], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "normviz: Cannot print: No space left on device.\n")


def test_a_full_standard_error_leaves_the_status_as_it_is():
    with Path("/dev/full").open("w") as full:
        assert subprocess.call([*NORMVIZ, "scan", "absent.onnx"], stderr=full) == 2


@pytest.mark.parametrize("size", ["6O", "1.5", "1e3", "²", ""])
def test_a_mistyped_size_is_not_taken_for_a_name(size, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["scan", "model.onnx", "--shape", f"x=1,{size},H"])
    assert "neither a whole number nor a name" in capsys.readouterr().err


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_no_temporary_folder(ending, temporary):
    onnx.save(with_conv(), "model.onnx")
    Path("python").write_text("#!/bin/sh\ntouch started\nexec sleep 600\n")
    Path("python").chmod(0o755)
    command = [*NORMVIZ, "compare", "model.onnx", "model.onnx", "--python", "./python"]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL)) as process:
        while not Path("started").exists():
            assert process.poll() is None
            time.sleep(0.05)
        assert list(temporary.iterdir())
        process.send_signal(ending)
    assert process.returncode == 128 + ending
    assert not list(temporary.iterdir())


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_corrupt_inputs_file(save, capsys):
    onnx.save(with_conv(), "model.onnx")
    save("whole.npz", x=np.arange(256, dtype=np.float32).reshape(1, 64, 2, 2))
    whole = Path("whole.npz").read_bytes()
    for position in range(56, 200, 7):
        Path("x.npz").write_bytes(whole[:position] + b"\xff((" + whole[position + 3 :])
        assert "it is damaged" in refusal("fold model.onnx -o out.onnx --verify --inputs x.npz", capsys)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (f"fold model.onnx -o out.onnx --shape x={10**19},64,2,2", "64-bit"),
        (f"scan {LONG}", "too long"),
        (f"lab {LONG}", "too long"),
        (f"scan model.onnx --decisions {LONG}", "too long"),
        (f"fold model.onnx -o {LONG}", "too long"),
        (f"fold model.onnx -o {LONG[:253]}", "too long"),
        (f"compare model.onnx model.onnx --inputs {LONG}", "too long"),
        (f"compare model.onnx model.onnx --python {LONG}", "too long"),
        ("fold model.onnx -o loop", "symbolic links"),
        (f"fold model.onnx -o {NOT_UTF8}.onnx", "not UTF-8"),
        (f"fold {NOT_UTF8}.onnx -o out.onnx --verify", "not UTF-8"),
    ],
    ids=lambda text: ascii(text[:48]),
)
def test_a_size_or_a_name_that_cannot_be(command, words, capsys):
    save_external("model.onnx", location="weights")
    Path(f"{NOT_UTF8}.onnx").write_bytes(with_conv().SerializeToString())  # The runtime must read its weights in place.
    Path("loop").symlink_to("loop")
    before = set(Path().iterdir())
    assert words in refusal(command, capsys)
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize("command", ["scan {}", "fold {} -o {}.out", "report {} -o {}.html --no-measure"])
def test_a_name_that_is_not_utf8_will_do_where_no_model_must_refer_to_it(command):
    Path(NOT_UTF8).write_bytes(with_conv().SerializeToString())
    assert main(command.replace("{}", NOT_UTF8).split()) == 0


@pytest.mark.parametrize("name", [b"kernel", b"gamma", b"height", b"graphname", b"weightsfile", b"result"])
@pytest.mark.parametrize("command", ["scan {}", "fold {} -o out.onnx --verify", "report {} -o out.html --no-measure"])
def test_a_name_inside_the_model_that_is_not_utf8(name, command, capsys):
    model = with_conv()
    model.graph.name, model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "graphname", "height"
    model.graph.output[0].name = model.graph.node[-1].output[0] = "result"
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weightsfile")
    Path("model.onnx").write_bytes(Path("model.onnx").read_bytes().replace(name, b"\xff" + name[1:]))
    status, errors = main(command.format("model.onnx").split()), capsys.readouterr().err.splitlines()
    assert (status, ["not valid UTF-8" in line for line in errors]) in [(0, []), (2, [True])]
