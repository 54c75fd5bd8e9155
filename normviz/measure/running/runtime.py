"""ONNX Runtime behind a worker process, which may be cancelled, time out or crash without harm."""

import io
import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from queue import Empty, Queue
from typing import IO, Any, NamedTuple

import numpy as np
import onnx
import onnx.parser

from normviz.errors import NormvizError
from normviz.files.derived import DerivedWeight
from normviz.files.paths import PathLike, in_temporary_folder
from normviz.files.weights import Array, Content, Extent, Weights, byte_size, point_at, require_nameable, tensors
from normviz.files.wire import Span
from normviz.graph.facts import INDEX_TYPES
from normviz.measure.running.run import Run
from normviz.providers import catalogue

Feeds = Mapping[str, Array]

DEFAULT_TIMEOUT = 1800.0
_POLL = 0.05
_MAX_INLINE, _MAX_INLINE_SIZES = 1 << 10, 1 << 19  # bytes
_SIMPLEST = '<ir_version: 8, opset_import: ["": 13]> g (float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }'
_PASS_THAT_MODIFIED = re.compile(r"GraphTransformer (\w+) modified: 1")
_NOISE = (
    r"\x1b\[[\d;]*m",
    r"[\d-]+ [\d:.]+ \[\w:onnxruntime:[^\]]*\]",
    r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
    r"Exception from \S+:\d+:|Check '.*' failed at \S+:\d+:",  # OpenVINO's
    r"\S+\.(cc|h|cpp):\d+ .* was false\.(?=\s*\S)",  # The assertion stays if it is all that is said.
    r"\S+\.(cc|h|cpp):\d+ ([^()]*::[^()]*\([^()]*\)( const)?)?",
    r"\[with [^\]]*\]",  # the arguments of a template
)
"""Patterns for the parts of ONNX Runtime's messages that tell a user nothing."""


class CancelledError(NormvizError):
    """The user stopped the measurement."""


class RunError(NormvizError):
    """A model could not be loaded, fed or run. The worker process is still usable."""


@dataclass
class Job:
    """How to run and control one measurement: the worker's Python, a time limit, progress reports and cancellation.

    `cancelled` may be set from any thread.
    """

    python: PathLike | None = None
    timeout: float = DEFAULT_TIMEOUT
    progress: Callable[[str], object] = lambda message: None
    cancelled: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        if not isinstance(self.timeout, int | float) or not self.timeout > 0:
            raise NormvizError(f"The timeout must be a positive number of seconds, not {self.timeout!r}.")
        if not callable(self.progress):
            raise NormvizError("progress= takes a function of one message, such as print.")


@dataclass(frozen=True)
class Staged:
    """A model that the worker can open: a skeleton on disk, and the folder where its weights are."""

    path: str
    folder: str | None
    is_variant: bool = False
    """Whether the model has nodes that were added only to measure it."""


class Event(NamedTuple):
    """One kernel in a profile."""

    node: str
    op: str
    provider: str
    gives_floats: bool
    seconds: float


class Runtime:
    """The client of the worker process, through which sessions of ONNX Runtime are opened, run and timed."""

    def __init__(self, job: Job, scratch: Path) -> None:
        self.job, self._scratch = job, scratch
        self._deadline = time.monotonic() + job.timeout
        self._serials = itertools.count()
        self._process: subprocess.Popen[str] | None = None
        self._variables: Mapping[str, str] | None = None
        self._replies: Queue[str] = Queue()
        self._log_start = 0
        self._scratch_weights: dict[Content, Extent] = {}
        self.about: dict[str, Any] = {}

    def launch(self, variables: Mapping[str, str]) -> None:
        """Make sure that a worker runs with these extra environment variables. Changing them ends all its sessions."""
        if variables == self._variables:
            return
        self.close()
        python = os.path.expanduser(self.job.python or sys.executable)  # noqa: PTH111
        # Another environment's Python must not import the packages of this one.
        own = ("PYTHONPATH", "PYTHONHOME") if self.job.python else ()
        with in_temporary_folder():
            log = (self._scratch / "log").open("w")
        try:
            self._process = subprocess.Popen(
                [python, str(Path(__file__).with_name("worker.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env={name: value for name, value in os.environ.items() if name not in own} | dict(variables),
                start_new_session=True,  # Ctrl-C is for us; we end the worker
            )
        except OSError as error:
            raise NormvizError(f"Cannot start {python}: {error.strerror}. Name a Python executable.") from None
        finally:
            log.close()
        self._variables, self._replies, self._log_start = variables, Queue(), 0
        threading.Thread(target=_forward, args=(self._process.stdout, self._replies), daemon=True).start()
        self.about = self._ask("about")

    def close(self) -> None:
        if self._process and self._process.stdin:
            self._process.kill()
            self._process.wait()
            with suppress(OSError):
                self._process.stdin.close()

    def stage(self, model: onnx.ModelProto, weights: Weights, *, is_variant: bool = False) -> Staged:
        """Write `model` to a file for the worker. The runtime reads stored weights where they lie.

        `model` is altered in the process, and must not be used again.
        """
        weights.require_all()
        contents = []
        for tensor in tensors(model):
            if _may_decide_a_shape(tensor):
                weights.embed(tensor)
            elif content := weights.content(tensor):
                contents.append((tensor, content))
        has_derived = any(isinstance(content, DerivedWeight) for _, content in contents)
        # All the files of a model must lie under one folder, and two drives of Windows have none in common.
        apart = {file for file in weights.files if has_derived and _drive(file) != _drive(self._scratch)}
        extents = [(tensor, self._on_disk(content, weights, apart)) for tensor, content in contents]
        # The runtime refuses a link that leaves the folder, so name the real files.
        real = {file: file.resolve() for file in {extent.file for _, extent in extents}}
        folder = os.path.commonpath([file.parent for file in real.values()]) if real else None
        for file in real.values():
            require_nameable(str(file), "ONNX Runtime cannot be given its weights")
        for tensor, extent in extents:
            point_at(tensor, real[extent.file].relative_to(folder or "").as_posix(), extent.span)
        path = self._new_file("onnx")
        with in_temporary_folder():
            path.write_bytes(model.SerializeToString())
        return Staged(str(path), folder, is_variant)

    def _on_disk(self, content: Content, weights: Weights, apart: Collection[Path]) -> Extent:
        """Where the worker finds a weight. A derived weight, or one in a file among `apart`, goes to a scratch file."""
        if isinstance(content, Extent) and content.file not in apart:
            return content
        if content not in self._scratch_weights:
            path = self._new_file("data")
            with in_temporary_folder(), path.open("wb") as file:
                file.writelines(weights.chunks(content))
            self._scratch_weights[content] = Extent(path, Span(0, content.length))
        return self._scratch_weights[content]

    @cached_property
    def simplest_model(self) -> Staged:
        model = onnx.parser.parse_model(_SIMPLEST)
        return self.stage(model, Weights(model, None))

    def start(self, key: str, model: Staged, run: Run, *, profile: bool = False) -> bool:
        """Open a session under `key`. Return False if the runtime silently left out the provider."""
        prefix = str(self._new_file("profile")) if profile else None
        return run.provider in self._start(key, model, run, profile=prefix)

    def optimizer_passes(self, model: Staged, run: Run) -> list[str]:
        """The names of the passes that change the model when it is loaded."""
        with suppress(RunError):  # If a pass fails, the passes before it have still been logged.
            self._start(model.path, model, run, is_verbose=True)
        self.stop(model.path)
        return list(dict.fromkeys(_PASS_THAT_MODIFIED.findall(self._log_text())))

    def _start(self, key: str, model: Staged, run: Run, **further: object) -> list[str]:
        first = catalogue.provider(run.provider)
        cache = f"{model.path}.{run.is_optimized}.cache"
        providers = [
            (each.name, each.session_options(cache, is_exact=not run.is_optimized))
            for each in map(catalogue.provider, dict.fromkeys([first.name, *first.behind, catalogue.CPU]))
        ]
        settings = {"optimize": run.is_optimized, "disabled": run.disabled, "preload": first.preloads_libraries}
        self._log_start = (self._scratch / "log").stat().st_size
        return list(self._ask("start", key=key, providers=providers, **vars(model), **settings, **further))

    def stop(self, key: str) -> None:
        self._ask("stop", key=key)

    def run(self, key: str, feeds: Feeds) -> dict[str, Array]:
        results = self._scratch / "results.npz"
        names = self._ask("run", key=key, feeds=self._save(feeds), results=str(results))
        with np.load(results) as stored:
            return {name: stored[f"arr_{k}"] for k, name in enumerate(names)}

    def benchmark(self, keys: list[str], provider: str, feeds: Feeds, seconds: float) -> list[list[float]]:
        known = catalogue.provider(provider)
        device = {"device": known.device, "has_fence": known.has_fence}
        return list(self._ask("benchmark", keys=keys, feeds=self._save(feeds), seconds=seconds, **device))

    def kernels(self, key: str, feeds: Feeds) -> list[Event]:
        return [Event(*event) for event in self._ask("kernels", key=key, feeds=self._save(feeds))]

    def log(self) -> list[str]:
        """What the worker has printed since it last began to open a session."""
        return list(filter(None, map(_plain, self._log_text().splitlines())))

    def _log_text(self) -> str:
        with (self._scratch / "log").open("rb") as file:
            file.seek(self._log_start)
            return file.read().decode(errors="replace")

    def _new_file(self, suffix: str) -> Path:
        return self._scratch / f"{next(self._serials)}.{suffix}"

    def _save(self, feeds: Feeds) -> str:
        path, content = self._scratch / "feeds.npz", io.BytesIO()
        arrays = (array.astype(np.float32) if array.dtype.name == "bfloat16" else array for array in feeds.values())
        # Not straight to the file: if that fails, NumPy 1 leaves an archive open, which complains later.
        np.savez(content, *arrays, names=np.array(list(feeds), str))
        with in_temporary_folder():
            path.write_bytes(content.getbuffer())
        return str(path)

    def _ask(self, verb: str, **arguments: object) -> Any:
        assert self._process
        with suppress(OSError):  # a dead worker is reported below
            print(json.dumps([verb, arguments]), file=self._process.stdin, flush=True)
        line = None
        while line is None:
            if self.job.cancelled.is_set():
                raise CancelledError("The measurement was cancelled.")
            if time.monotonic() > self._deadline:
                raise NormvizError(
                    f"The measurement passed its time limit of {self.job.timeout:g} s. "
                    "Give smaller inputs, or a longer timeout."
                )
            with suppress(Empty):
                line = self._replies.get(timeout=_POLL)
        if not line.startswith("{"):
            raise NormvizError(self._why_it_ended(self._process))
        reply = json.loads(line)
        if "errno" in reply:  # A full disk is not the model's fault, so it is no RunError.
            with in_temporary_folder():
                raise OSError(reply["errno"], os.strerror(reply["errno"]))
        if "error" in reply:
            raise RunError(_plain(reply["error"]))
        return reply["result"]

    def _why_it_ended(self, process: subprocess.Popen[str]) -> str:
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
        words = "".join(self.log()[-1:])
        if "ModuleNotFoundError" in words:
            python = self.job.python or sys.executable
            return f"{python} cannot run the worker ({words}). Install numpy and an onnxruntime wheel there."
        cause = "was killed, most likely for lack of memory" if process.returncode == -9 else "crashed"
        detail = f" ({words})" if words else ""
        return f"The process that runs ONNX Runtime {cause}{detail}. Your decisions are safe; try smaller inputs."


@contextmanager
def runtime(job: Job) -> Iterator[Runtime]:
    with in_temporary_folder():
        scratch = tempfile.TemporaryDirectory(prefix="normviz-")
    with scratch, closing(Runtime(job, Path(scratch.name).absolute())) as started:
        started.launch({})
        yield started


def _may_decide_a_shape(tensor: onnx.TensorProto) -> bool:
    """Whether a tensor is small enough to be a shape or the like, and so must be stored inside the model.

    The runtime infers shapes before it reads external data, and fails if a tensor that it needs is external.
    """
    return byte_size(tensor) <= (_MAX_INLINE_SIZES if tensor.data_type in INDEX_TYPES else _MAX_INLINE)


def _forward(lines: IO[str], replies: Queue[str]) -> None:
    with lines:
        for line in lines:
            replies.put(line)
    replies.put("")


def _plain(message: str) -> str:
    """ONNX Runtime's message without its colours, codes, source positions and C++ signatures."""
    for noise in _NOISE:
        message = re.sub(noise, "", message)
    return " ".join(message.split())[:500].rstrip(".")


def _drive(file: Path) -> str:
    return file.resolve().drive.lower()
