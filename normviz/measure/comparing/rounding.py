"""The runs of the original that tell rounding from a real difference: in float64, and nudged."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from normviz.files.weights import Array
from normviz.forms.rewriter import Rewriter
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import Session, arithmetic_on
from normviz.measure.running.starting import CPU
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.arithmetic import FLOAT64
from normviz.measure.running.variants.nudged import Nudged
from normviz.measure.running.variants.steered import Steered

_ATTEMPTS = 3


@dataclass
class Variants:
    """Of the original, each made when it is first needed. Both follow a sample that forces a branch."""

    runtime: Runtime
    rewriter: Rewriter
    subject: Subject

    @cached_property
    def in_float64(self) -> Session:
        return Session.of_variant(self.runtime, self.subject, Steered(self.subject, FLOAT64).whole())

    @cached_property
    def nudged(self) -> Session:
        ends = {(finding.scope, finding.end.output) for finding in self.rewriter.chains}
        variant = Nudged(self.subject, arithmetic_on(CPU, self.subject), ends).whole()
        return Session.of_variant(self.runtime, self.subject, variant)


class Witness:
    """For one set of inputs. Each run is made on the CPU, when an output first asks for it."""

    def __init__(self, variants: Variants, feeds: Feeds) -> None:
        self._variants, self._feeds = variants, feeds
        self._nudged: dict[tuple[float, int], Feeds] = {}

    def in_float64(self, name: str) -> Array | None:
        """None if the model does not run so."""
        return self._in_float64.get(name)

    def nudged(self, name: str, size: float) -> Iterator[Array | None]:
        """A few times, each in another way."""
        for attempt in range(_ATTEMPTS):
            if (size, attempt) not in self._nudged:
                feeds = {**self._feeds, **Nudged.settings(size, attempt)}
                self._nudged[size, attempt] = self._run("Nudging the original", self._variants.nudged, feeds)
            if outputs := self._nudged[size, attempt]:
                yield outputs.get(name)

    @cached_property
    def _in_float64(self) -> Feeds:
        return self._run("Running the original in float64", self._variants.in_float64, self._feeds)

    def _run(self, message: str, session: Session, feeds: Feeds) -> Feeds:
        self._variants.runtime.job.progress(message)
        try:
            with session:
                return session.run(feeds)
        except RunError:
            return {}
