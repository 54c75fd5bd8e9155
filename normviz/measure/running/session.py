"""One model open in the worker."""

from types import TracebackType
from typing import Self

import onnx

from normviz.files.messages import copy_of
from normviz.files.weights import Array
from normviz.measure.running import starting
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Feeds, RunError, Runtime, Staged
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.noise import takes_a_table
from normviz.measure.running.variants.variant import Variant


class Session:
    """A session of ONNX Runtime in the worker, which is open inside a `with` block.

    If `variant` is given, it is run in the place of the subject's own model.
    """

    def __init__(self, runtime: Runtime, subject: Subject, run: Run, variant: onnx.ModelProto | None = None) -> None:
        self._runtime, self._run = runtime, run
        if variant is None:
            self._model = stage(runtime, subject, run)
        else:
            self._model = runtime.stage(variant, subject.model.weights, is_variant=True)
        self._is_random = not all(node in subject.seeds and takes_a_table(node) for node in subject.random_nodes)
        self._has_run = False

    def run(self, feeds: Feeds) -> dict[str, Array]:
        if self._is_random and self._has_run:  # Only a new session draws the same numbers again.
            self._runtime.stop(self._model.path)
            self._start()
        self._has_run = True
        return self._runtime.run(self._model.path, feeds)

    def __enter__(self) -> Self:
        self._start()
        self._has_run = False
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None or isinstance(error, RunError):  # After any other error, the worker is ended.
            self._runtime.stop(self._model.path)

    def _start(self) -> None:
        starting.start(self._runtime, self._model.path, self._model, self._run)


def stage(runtime: Runtime, subject: Subject, run: Run) -> Staged:
    """Write the subject's model for the worker: exactly as it would be saved if it can run so, or else as a variant."""
    weights, is_widened = subject.model.weights, bool(run.arithmetic.width)
    if is_widened or not subject.runs_as_it_is or subject.lacks_kernels_on(run.provider):
        return runtime.stage(Variant(subject, run).whole(), weights, is_variant=is_widened)
    model = copy_of(subject.model.proto)
    for node in subject.main.nodes:  # so that a profile or an error can name it
        model.graph.node[node.index].name = node.name
    return runtime.stage(model, weights)
