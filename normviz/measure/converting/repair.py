"""Find the places at which a model would break in float16, and choose the cheapest safe remedy for each."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from normviz.graph.auxiliary import is_layer
from normviz.graph.index import Node
from normviz.measure.converting import fragile, out_of_range, rounding
from normviz.measure.converting.padding import masks_whole_rows
from normviz.measure.converting.place import FLOAT32, RESCALE, Place, Problem
from normviz.measure.converting.ranged import RangedModel
from normviz.measure.converting.record import ConversionRecord
from normviz.measure.converting.remedies import Located, locate
from normviz.measure.converting.verifier import Verifier
from normviz.measure.locating.cure import least_cure
from normviz.measure.running import ranges
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.run import IN_FLOAT32

Decided = Mapping[tuple[Problem, str], str | None]
"""The user's own choices, by the key of the place: the name of a remedy, or None where they want none."""

_MOST_IN_FLOAT32 = 0.99
"""A model that must keep a larger share of its weights in float32 to meet the tolerance is not converted."""
_NEAR, _AIM = 0.75, 0.6
"""The share of the tolerance above which an error is too near it, and the share at which the search then aims.

That margin is needed since magnified rounding is partly chance, and varies with the device and the inputs.
"""
_CHEAP = 0.04
"""The further share of the weights that may stay in float32 just to bring a passing error down to `_AIM`."""


@dataclass(frozen=True)
class Repair:
    """The places and remedies that a search has found, with the measurement of the resulting model."""

    remedies: dict[Place, str | None]
    """Each place that was found, with the name of its remedy, or None if it is to have none."""
    record: ConversionRecord
    """The measurement of the model with those remedies."""


def repair(verifier: Verifier, decided: Decided) -> Repair:
    """Find the places and remedies for the model that `verifier` measures, keeping the user's choices in `decided`."""
    return _Search(verifier, decided).run()


class _Search:
    """One search for remedies. It treats what the graph and the ranges show, and goes on only if the error is large."""

    def __init__(self, verifier: Verifier, decided: Decided) -> None:
        self._verifier, self._decided = verifier, decided
        self._progress = verifier.runtime.job.progress
        self._progress("Measuring the range of each tensor")
        folded = verifier.folded.loaded
        subject, feeds = verifier.subject_of(folded), [each.feeds for each in verifier.trials.samples]
        self._wide = ModelRun(verifier.runtime, subject, IN_FLOAT32)
        watched = ranges.watch(self._wide, feeds)
        self._model = RangedModel(verifier.folded.source, folded, watched)
        self._idle = list(ranges.unreached(subject, watched))
        self._found: dict[Located, str | None] = {}

    def run(self) -> Repair:
        model, norms = self._model, self._verifier.norms
        self._add([*fragile.statistics(model, norms), *fragile.unreached(model, self._idle), *fragile.positions(model)])
        self._add(fragile.running_sums(model))
        self._add_masks()
        self._add(out_of_range.overflows(model, self._settled))
        self._add(fragile.constants(model, self._kept))
        record = self._verifier.record(self._remedies())
        for step in (self._treat_suspects, self._give_up_rescaling):
            record = step(record) if record.error > record.tolerance else record
        record = self._treat_rounding(record) if record.error > _NEAR * record.tolerance else record
        return Repair({each.place: name for each, name in self._found.items()}, record)

    def _add(self, places: Iterable[Place]) -> None:
        self._found |= self._with_remedies(places)

    def _add_masks(self) -> None:
        """List the masks as a place. It gets its remedy only if ordinary padding masks whole rows of an attention."""
        for each in self._with_remedies(fragile.masks(self._model)):
            is_needed = masks_whole_rows(self._wide, self._model.folded.masks, self._verifier.trials.samples)
            self._found[each] = self._decided.get(each.place.key, FLOAT32 if is_needed else None)

    def _with_remedies(self, places: Iterable[Place]) -> dict[Located, str | None]:
        """Each new place with the remedy that the user has chosen for it, or else its cheapest."""
        found, taken = {}, {each.place.key for each in self._found}
        for place in (each for each in places if each.key not in taken):
            located, name = locate(place, self._model.original), self._decided.get(place.key, place.remedies[0])
            assert located
            found[located] = name if name in (None, *place.remedies) else place.remedies[0]
            taken.add(place.key)
        return found

    def _remedies(self, further: Mapping[Located, str | None] | None = None) -> dict[Located, str]:
        return {each: name for each, name in {**self._found, **(further or {})}.items() if name}

    @property
    def _kept(self) -> set[Node]:
        return {node for each, name in self._found.items() if name == FLOAT32 for node in each.nodes}

    @property
    def _settled(self) -> set[Node]:
        """The nodes whose type a place has decided: those that are kept, and those whose remedy was rejected."""
        rejected = (each for each, name in self._found.items() if not name and each.place.key in self._decided)
        return self._kept.union(*(each.nodes for each in rejected))

    def _error_with(self, further: Mapping[Located, str | None]) -> float:
        """The error with these remedies too, on the sample that fared worst."""
        return self._verifier.error(self._verifier.converted(self._remedies(further)), [self._verifier.worst_sample])

    def _treat_suspects(self, record: ConversionRecord) -> ConversionRecord:
        """Add the remedies for underflows and masks that the outputs turn out to need, and return the new record."""
        masks = (each for each, name in self._found.items() if not name and each.place.key not in self._decided)
        suspects = self._with_remedies(out_of_range.underflows(self._model, self._settled))
        suspects |= dict.fromkeys(masks, FLOAT32)
        self._progress("Trying the remedies for masks and underflows")
        needed = least_cure(
            list(suspects), lambda some: self._error_with({k: suspects[k] for k in some}), record.tolerance
        )
        self._found |= {each: suspects[each] for each in needed}
        return self._verifier.record(self._remedies()) if needed else record

    def _give_up_rescaling(self, record: ConversionRecord) -> ConversionRecord:
        """Take float32 for the streams whose rescaling costs too many digits, if that is why the outputs are off."""
        rescaled = [
            each for each, name in self._found.items() if name == RESCALE and each.place.key not in self._decided
        ]
        self._progress("Trying float32 in place of rescaling")
        needed = least_cure(rescaled, lambda some: self._error_with(dict.fromkeys(some, FLOAT32)), record.tolerance)
        self._found |= dict.fromkeys(needed, FLOAT32)
        return self._verifier.record(self._remedies()) if needed else record

    def _treat_rounding(self, record: ConversionRecord) -> ConversionRecord:
        """List the regions as places, and keep the fewest in float32 that meet the tolerance, if any number does."""
        regions = self._ranked(rounding.pieces_of(self._model, self._settled))
        self._found |= dict.fromkeys(regions)
        allowed = [each for each, name in regions.items() if name]
        curve = rounding.TradeoffCurve(self._verifier, self._remedies(), allowed)
        goals = [(_AIM * record.tolerance, record.share_in_float32 + _CHEAP)]
        if record.error > record.tolerance:
            goals = [(share * record.tolerance, _MOST_IN_FLOAT32) for share in (_AIM, 1)]
        for kept in (each for goal, most in goals for each in curve.candidates(goal, most)):
            if (better := self._verifier.record(self._remedies(kept))).error <= record.tolerance:
                self._found, record = {**self._found, **kept}, better
                break
        return replace(record, tradeoffs=curve.points)

    def _ranked(self, pieces: Sequence[rounding.Piece]) -> dict[Located, str | None]:
        """The regions as places, the one that adds the largest error first."""
        everything, total, runs = [node for piece in pieces for node in piece], rounding.runs_to_rank(pieces), count(1)

        def error_alone(nodes: Collection[Node]) -> float:
            self._progress(f"Measuring the rounding of each region: run {next(runs)} of {total}")
            others = Located(Place(Problem.ROUNDING, "", ()), everything[0], tuple(set(everything).difference(nodes)))
            return self._error_with({others: FLOAT32})

        return self._with_remedies(
            self._model.place(Problem.ROUNDING, max(each.nodes, key=is_layer), each.nodes, each.own_error)
            for each in rounding.ranked_regions(pieces, error_alone)
        )
