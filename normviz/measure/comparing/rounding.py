"""The runs of a model that tell its rounding from a real difference: one in float64, and some that are nudged."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property

from normviz.files.weights import Array
from normviz.graph.liveness import ScopedName
from normviz.measure.inputs.samples import Sample, Trial
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.run import IN_FLOAT64, Run
from normviz.measure.running.runtime import Feeds, RunError
from normviz.measure.running.session import Session
from normviz.measure.running.variants.nudged import Nudged
from normviz.measure.running.variants.steered import Steered

_ATTEMPTS = 3


class Rounding:
    """Makes and caches the runs that show how much rounding affects a model's outputs: in float64, and nudged.

    Each run is made when an output first asks for it, and takes the branch that its sample forces, if any. `model` runs
    on the CPU. `places` are the tensors that are nudged like its inputs, such as the results of its norms.
    """

    def __init__(
        self, model: ModelRun, places: Collection[ScopedName], known: dict[Sample, Feeds] | None = None
    ) -> None:
        self._model, self._places = model, places
        self._nudged: dict[tuple[Sample, float, int], Feeds] = {}
        self._in_float64 = {} if known is None else known

    def in_run(self, run: Run) -> "Rounding":
        """A `Rounding` for the same model in another run. The two share their results in float64."""
        return Rounding(replace(self._model, run=run), self._places, self._in_float64)

    def remember(self, trials: Collection[Trial]) -> None:
        """Store outputs that the model has given without a nudge, so that they need not be computed again."""
        self._nudged |= {(sample, 0, 0): outputs for sample, outputs in trials}

    def in_float64(self, sample: Sample, name: str) -> Array | None:
        """An output on a sample as computed in float64, or None if the model does not run in float64."""
        if sample not in self._in_float64:
            self._in_float64[sample] = self._run("Running the original in float64", self._wide, sample.feeds)
        return self._in_float64[sample].get(name)

    def nudged(self, sample: Sample, name: str, size: float) -> Iterator[tuple[Array | None, Array | None]]:
        """Yield a few pairs of an output without a nudge and with one, each with different noise."""
        for attempt in range(_ATTEMPTS):
            if (unmoved := self._with_nudge(sample, 0, 0)) and (moved := self._with_nudge(sample, size, attempt)):
                yield unmoved.get(name), moved.get(name)

    def _with_nudge(self, sample: Sample, size: float, attempt: int) -> Feeds:
        if (key := (sample, size, attempt)) not in self._nudged:
            feeds = {**sample.feeds, **Nudged.settings(size, attempt)}
            self._nudged[key] = self._run("Nudging the original", self._nudging, feeds)
        return self._nudged[key]

    @cached_property
    def _wide(self) -> Session:
        runtime, subject = self._model.runtime, self._model.subject
        return Session(runtime, subject, IN_FLOAT64, Steered(subject, IN_FLOAT64).whole())

    @cached_property
    def _nudging(self) -> Session:
        runtime, subject, run = self._model.runtime, self._model.subject, self._model.run
        return Session(runtime, subject, run, Nudged(subject, run, self._places).whole())

    def _run(self, message: str, session: Session, feeds: Feeds) -> Feeds:
        self._model.runtime.job.progress(message)
        try:
            with session:
                return session.run(feeds)
        except RunError:
            return {}
