"""Run slow work off the kernel's main thread, so that the notebook stays responsive."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

from normviz.errors import NormvizError
from normviz.files.paths import PathLike
from normviz.graph.loaded import LoadedModel
from normviz.measure.running.runtime import CancelledError, Job

Purpose = Literal[
    "watch",
    "measure",
    "compare",
    "audit",
    "check",
    "extract",
    "profile",
    "statistics",
    "recommend",
    "convert",
    "rank",
    "save",
]
"""What a task is for. A "watch" measures the match in view, although the user has not asked for that."""

_NAMES: dict[Purpose, str] = {
    "measure": "The measurement of the forms",
    "compare": "The comparison",
    "audit": "The audit",
    "check": "The check",
    "extract": "The extraction",
    "profile": "The profile",
    "statistics": "The measurement of statistics",
    "recommend": "Recommend",
    "convert": "The measurement of the conversion",
    "rank": "The ranking",
}
_SMALL_MODEL = 64 << 20  # bytes
_SETTLE = 0.3  # seconds; holding down an arrow key must not start a worker for every match passed


def is_small(loaded: LoadedModel) -> bool:
    """Whether a model's weights are small enough for it to be run without the user asking."""
    return loaded.weight_bytes <= _SMALL_MODEL


def describe(error: BaseException) -> str:
    """The message to show in the widget for an error. An unexpected one is also logged, with its traceback."""
    if isinstance(error, NormvizError):
        return str(error)
    logging.getLogger("normviz").error("Unexpected error", exc_info=error)
    return f"Unexpected error: {type(error).__name__}: {error}"


@dataclass(eq=False)
class _Task:
    purpose: Purpose
    job: Job
    message: str = "Starting"


class Tasks:
    """Runs one task at a time, which keeps timings from disturbing each other."""

    def __init__(self, on_change: Callable[[], None], on_error: Callable[[str], None]) -> None:
        self._on_change, self._on_error = on_change, on_error
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="normviz")
        self._unfinished: list[_Task] = []

    def state(self) -> dict[str, Any]:
        tasks = self._live()
        return {"message": tasks[0].message if tasks else "", "pending": [task.purpose for task in tasks]}

    def is_pending(self, purpose: Purpose) -> bool:
        return any(task.purpose == purpose for task in self._live())

    def start(self, purpose: Purpose, work: Callable[[Job], object], python: PathLike | None = None) -> None:
        """Queue a task. Any unfinished watch, the automatic measurement of the match in view, is cancelled first."""
        self._cancel(lambda task: task.purpose == "watch")

        def progress(message: str) -> None:
            task.message = message
            self._on_change()

        task = _Task(purpose, Job(python, progress=progress))
        self._unfinished.append(task)
        self._on_change()
        self._pool.submit(self._run, task, work)

    def cancel(self) -> list[str]:
        """Cancel every task but a save. Returns the names of the cancelled tasks that the user had asked for."""
        names = dict.fromkeys(_NAMES[task.purpose] for task in self._live() if task.purpose in _NAMES)
        self._cancel(lambda task: task.purpose != "save")
        self._on_change()
        return list(names)

    def close(self) -> None:
        self.cancel()
        self._pool.shutdown(wait=False)

    def _live(self) -> list[_Task]:
        return [task for task in list(self._unfinished) if not task.job.cancelled.is_set()]

    def _cancel(self, is_meant: Callable[[_Task], bool]) -> None:
        for task in filter(is_meant, self._live()):
            task.job.cancelled.set()

    def _run(self, task: _Task, work: Callable[[Job], object]) -> None:
        try:
            if not task.job.cancelled.wait(_SETTLE if task.purpose == "watch" else 0):
                work(task.job)
        except CancelledError:
            pass
        except Exception as error:
            self._on_error(describe(error))
        finally:
            self._unfinished.remove(task)
            self._on_change()
