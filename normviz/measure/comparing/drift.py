"""How far two models are apart after each fold, or at other inner tensors.

That takes runs of its own, since a further output can change how a runtime computes the others.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from normviz.files.weights import Array
from normviz.measure.comparing.judging import NUDGES
from normviz.measure.metrics import Difference, difference
from normviz.measure.running.runtime import Feeds, Runtime
from normviz.measure.running.session import Session, arithmetic_on
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.nudged import Nudged
from normviz.measure.running.variants.variant import Variant

_MARGIN = 100
"""Wider than at the outputs: the folds' own rounding may be well above a nudge, and is being magnified."""


@dataclass
class Drift:
    runtime: Runtime
    before: Subject
    after: Subject
    taps: Mapping[str, str]
    """Inner tensors to compare, and the fold that each is the output of."""
    feeds: Feeds
    provider: str
    precision: str
    counterparts: Mapping[str, str] = field(default_factory=dict)
    """The names of the taps after the change, where those are others."""

    def __post_init__(self) -> None:
        self._expected = self._run(Variant(self.before, arithmetic_on(self.provider, self.before)), {})

    def measure(self) -> tuple[Difference, ...]:
        return self._against(self._run(Variant(self.after, arithmetic_on(self.provider, self.after)), {}))

    def first_unexplained(self, drift: Sequence[Difference], tolerance: float) -> Difference | None:
        """Where the outputs magnify rounding, the tensors before that place can still show a real difference."""
        ends = {(self.before.main, tap) for tap in self.taps}
        variant = Nudged(self.before, arithmetic_on(self.provider, self.before), ends)
        nudged = self._against(self._run(variant, Nudged.settings(NUDGES[self.precision], attempt=0)))
        pairs = zip(drift, nudged, strict=True)
        return next((found for found, moved in pairs if found.error > max(tolerance, _MARGIN * moved.error)), None)

    def _run(self, variant: Variant, settings: Feeds) -> list[Array]:
        subject = variant.subject
        names = self.counterparts if subject is self.after else {}
        places = {f"normviz tap {k}": (subject.main, names.get(tap, tap)) for k, tap in enumerate(self.taps)}
        with Session.of_variant(self.runtime, subject, variant.up_to(places), self.provider) as session:
            return list(session.run({**self.feeds, **settings}, sampled=places).values())

    def _against(self, actual: Sequence[Array]) -> tuple[Difference, ...]:
        triples = zip(self.taps.values(), self._expected, actual, strict=True)
        return tuple(difference(fold, old, new, self.precision) for fold, old, new in triples)
