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
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, Queue
from typing import IO, Any

import numpy as np
import onnx

from normviz.errors import NormvizError
from normviz.files.paths import PathLike, in_temporary_folder
from normviz.files.weights import Array, Weights, point_at, require_nameable, tensors

Feeds = Mapping[str, Array]

DEFAULT_TIMEOUT = 1800.0
_POLL = 0.05
_NOISE = (
    r"\x1b\[[\d;]*m",
    r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
    r"\S+\.(cc|h|cpp):\d+ .* was false\.",
    r"\S+\.(cc|h|cpp):\d+ ([^()]*::[^()]*\([^()]*\)( const)?)?",
)


class CancelledError(NormvizError):
    """The user stopped the measurement."""


class RunError(NormvizError):
    """A model could not be loaded, fed or run. The worker lives on."""


@dataclass
class Job:
    """The handle on one measurement. `cancelled` may be set from any thread."""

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


class Runtime:
    def __init__(self, job: Job, process: subprocess.Popen[str], scratch: Path) -> None:
        self.job, self._process, self._scratch = job, process, scratch
        self._deadline = time.monotonic() + job.timeout
        self._serials = itertools.count()
        self._replies: Queue[str] = Queue()
        threading.Thread(target=_forward, args=(process.stdout, self._replies), daemon=True).start()
        self.about: dict[str, Any] = self._ask("about")

    def stage(self, model: onnx.ModelProto, weights: Weights | None = None) -> Staged:
        """Uses up `model`. Its weights are not copied: the runtime reads them where they are."""
        folder = None
        if weights:
            weights.require_all()
            # The runtime refuses a link that leaves the folder, so name the real files.
            real = {file: file.resolve() for file in weights.files}
            folder = os.path.commonpath([file.parent for file in real.values()]) if real else None
            for file in real.values():
                require_nameable(str(file), "ONNX Runtime cannot be given its weights")
            for tensor in tensors(model):
                if folder and (extent := weights.extent(tensor)):
                    point_at(tensor, real[extent.file].relative_to(folder).as_posix(), extent.span)
        path = self._new_file("onnx")
        with in_temporary_folder():
            path.write_bytes(model.SerializeToString())
        return Staged(str(path), folder)

    def start(self, key: str, model: Staged, provider: str, *, optimize: bool, profile: bool = False) -> bool:
        """Open a session under `key`. False if the runtime quietly went without the provider."""
        prefix = str(self._new_file("profile")) if profile else None
        arguments = {"path": model.path, "folder": model.folder, "optimize": optimize, "profile": prefix}
        return provider in self._ask("start", key=key, provider=provider, **arguments)

    def stop(self) -> None:
        """Close all sessions."""
        self._ask("stop")

    def run(self, key: str, feeds: Feeds, sampled: Iterable[str] = ()) -> dict[str, Array]:
        results = self._scratch / "results.npz"
        names = self._ask("run", key=key, feeds=self._save(feeds), results=str(results), sampled=list(sampled))
        with np.load(results) as stored:
            return {name: stored[f"arr_{k}"] for k, name in enumerate(names)}

    def benchmark(self, keys: list[str], feeds: Feeds, seconds: float) -> list[list[float]]:
        return list(self._ask("benchmark", keys=keys, feeds=self._save(feeds), seconds=seconds))

    def kernels(self, key: str, feeds: Feeds) -> list[tuple[str, str, str, float]]:
        return list(self._ask("kernels", key=key, feeds=self._save(feeds)))

    def last_words(self) -> str:
        """The end of what the worker has printed."""
        lines = (self._scratch / "log").read_text(errors="replace").strip().splitlines()
        return _plain(lines[-1]) if lines else ""

    def _new_file(self, suffix: str) -> Path:
        return self._scratch / f"{next(self._serials)}.{suffix}"

    def _save(self, feeds: Feeds) -> str:
        path, content = self._scratch / "feeds.npz", io.BytesIO()
        # Not straight to the file: if that fails, NumPy 1 leaves an archive open, which complains later.
        np.savez(content, *feeds.values(), names=np.array(list(feeds), str))
        with in_temporary_folder():
            path.write_bytes(content.getbuffer())
        return str(path)

    def _ask(self, verb: str, **arguments: object) -> Any:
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
            raise NormvizError(self._obituary())
        reply = json.loads(line)
        if "errno" in reply:  # no fault of the model's, so no RunError
            with in_temporary_folder():
                raise OSError(reply["errno"], os.strerror(reply["errno"]))
        if "error" in reply:
            raise RunError(_plain(reply["error"]))
        return reply["result"]

    def _obituary(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        words = self.last_words()
        if "ModuleNotFoundError" in words:
            python = self.job.python or sys.executable
            return f"{python} cannot run the worker ({words}). Install numpy and an onnxruntime wheel there."
        cause = "was killed, most likely for lack of memory" if self._process.returncode == -9 else "crashed"
        detail = f" ({words})" if words else ""
        return f"The process that runs ONNX Runtime {cause}{detail}. Your decisions are safe; try smaller inputs."


@contextmanager
def runtime(job: Job) -> Iterator[Runtime]:
    command = [os.path.expanduser(job.python or sys.executable), str(Path(__file__).with_name("worker.py"))]  # noqa: PTH111
    # Another environment's Python must not import the packages of this one.
    environment = {k: v for k, v in os.environ.items() if not job.python or k not in ("PYTHONPATH", "PYTHONHOME")}
    with ExitStack() as files:
        with in_temporary_folder():
            scratch = files.enter_context(tempfile.TemporaryDirectory(prefix="normviz-"))
            log = files.enter_context(Path(scratch, "log").open("w"))
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env=environment,
                start_new_session=True,  # Ctrl-C is for us; we end the worker
            )
        except OSError as error:
            raise NormvizError(f"Cannot start {command[0]}: {error.strerror}. Name a Python executable.") from None
        try:
            yield Runtime(job, process, Path(scratch))
        finally:
            process.kill()
            process.wait()
            with suppress(OSError):
                assert process.stdin
                process.stdin.close()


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
