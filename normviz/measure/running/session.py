"""One model open in the worker, with the runtime's optimizations off: they fuse some look-alikes wrongly."""

from collections.abc import Iterable
from functools import partial
from types import TracebackType
from typing import Self

import onnx

from normviz.files.weights import Array
from normviz.measure.inputs.samples import Sampler
from normviz.measure.options import Options
from normviz.measure.running import starting as providers
from normviz.measure.running.runtime import Feeds, RunError, Runtime, Staged
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.arithmetic import AS_DECLARED, FLOAT32, ON_CUDA, TRUE_ROUNDING, Arithmetic
from normviz.measure.running.variants.variant import Variant


class Session:
    """`model` is the subject's own, or a variant of it. It is open inside a `with` block."""

    def __init__(self, runtime: Runtime, subject: Subject, model: Staged, provider: str = providers.CPU) -> None:
        self._runtime, self._model, self._provider = runtime, model, provider
        self._is_random, self._has_run = bool(subject.random_nodes), False

    @classmethod
    def of(cls, runtime: Runtime, subject: Subject, arithmetic: Arithmetic, provider: str = providers.CPU) -> Self:
        return cls(runtime, subject, stage(runtime, subject, arithmetic), provider)

    @classmethod
    def on(cls, runtime: Runtime, subject: Subject, provider: str) -> Self:
        """In the arithmetic in which outputs are compared there."""
        return cls.of(runtime, subject, arithmetic_on(provider, subject), provider)

    @classmethod
    def of_variant(
        cls, runtime: Runtime, subject: Subject, variant: onnx.ModelProto, provider: str = providers.CPU
    ) -> Self:
        return cls(runtime, subject, runtime.stage(variant, subject.model.weights, is_variant=True), provider)

    def run(self, feeds: Feeds, sampled: Iterable[str] = ()) -> dict[str, Array]:
        """Of the `sampled` outputs, an even selection of elements is kept."""
        if self._is_random and self._has_run:  # Only a new session draws the same numbers again.
            self._runtime.stop(self._model.path)
            self._start()
        self._has_run = True
        return self._runtime.run(self._model.path, feeds, sampled)

    def __enter__(self) -> Self:
        self._start()
        self._has_run = False
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None or isinstance(error, RunError):  # After any other, the worker is ended.
            self._runtime.stop(self._model.path)

    def _start(self) -> None:
        providers.start(self._runtime, self._model.path, self._model, self._provider, optimize=False)


def sampler_for(runtime: Runtime, subject: Subject, options: Options, *others: Subject) -> Sampler:
    return Sampler(subject.main, options, partial(_run_in_float32, runtime, subject), [each.main for each in others])


def _run_in_float32(runtime: Runtime, subject: Subject, feeds: Feeds) -> Feeds:
    with Session.of(runtime, subject, FLOAT32) as session:
        return session.run(feeds)


def arithmetic_on(provider: str, subject: Subject) -> Arithmetic:
    """A GPU rounds by itself."""
    return TRUE_ROUNDING if provider == providers.CPU and subject.has_16_bits else as_declared_on(provider)


def as_declared_on(provider: str) -> Arithmetic:
    return ON_CUDA if provider in providers.RUN_CUDA_OPS else AS_DECLARED


def stage(runtime: Runtime, subject: Subject, arithmetic: Arithmetic) -> Staged:
    """Where it can be, that is the very model that would be saved."""
    weights, is_widened = subject.model.weights, bool(arithmetic.width)
    if is_widened or not subject.runs_as_it_is or (subject.cuda_only and not arithmetic.is_on_cuda):
        return runtime.stage(Variant(subject, arithmetic).whole(), weights, is_variant=is_widened)
    model = onnx.ModelProto()
    model.CopyFrom(subject.model.proto)
    for node in subject.main.nodes:  # so that a profile or an error can name it
        model.graph.node[node.index].name = node.name
    return runtime.stage(model, weights)
