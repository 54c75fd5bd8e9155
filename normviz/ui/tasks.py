"""Slow work off the kernel's main thread, so that the notebook stays responsive."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from normviz.errors import NormvizError
from normviz.files.paths import PathLike
from normviz.measure.runtime import CancelledError, Job

_SETTLE = 0.3  # seconds; holding down an arrow key must not start a worker for every match passed


def describe(error: Exception) -> str:
    """For the widget. A fault of ours goes to the log too, with its traceback."""
    if isinstance(error, NormvizError):
        return str(error)
    logging.getLogger("normviz").error("Unexpected error", exc_info=error)
    return f"Unexpected error: {type(error).__name__}: {error}"


class Tasks:
    """Runs one task at a time, which keeps timings from disturbing each other."""

    def __init__(
        self,
        python: PathLike | None,
        on_progress: Callable[[str, bool], None],
        on_error: Callable[[str], None],
    ) -> None:
        self._python, self._on_progress, self._on_error = python, on_progress, on_error
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="normviz")
        self._jobs: dict[threading.Event, bool] = {}
        """The cancel switch of each unfinished task, and whether it started by itself."""

    def start(self, work: Callable[[Job], object], *, automatic: bool = False, cancellable: bool = True) -> None:
        """A task that the user did not ask for gives way to any later one."""
        for cancelled, is_automatic in list(self._jobs.items()):
            if is_automatic:
                cancelled.set()
        job = Job(self._python, progress=lambda message: self._on_progress(message, cancellable))
        if cancellable:
            self._jobs[job.cancelled] = automatic
        self._pool.submit(self._run, work, job, _SETTLE if automatic else 0)

    def cancel(self) -> None:
        for cancelled in list(self._jobs):
            cancelled.set()

    def close(self) -> None:
        self.cancel()
        self._pool.shutdown(wait=False)

    def _run(self, work: Callable[[Job], object], job: Job, delay: float) -> None:
        try:
            if not job.cancelled.wait(delay):
                job.progress("Starting")
                work(job)
        except CancelledError:
            pass
        except Exception as error:
            self._on_error(describe(error))
        finally:
            self._jobs.pop(job.cancelled, None)
            self._on_progress("", False)
