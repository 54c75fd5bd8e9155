"""Hold all outputs of two models against each other, on all samples."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS
from normviz.graph.liveness import needed_for
from normviz.measure.comparing import interface
from normviz.measure.comparing.evidence import Output
from normviz.measure.comparing.judging import Judge, output_of, worst
from normviz.measure.comparing.rounding import Variants, Witness
from normviz.measure.inputs.samples import Trial
from normviz.measure.metrics import mismatched
from normviz.measure.options import Options
from normviz.measure.precision import coarsest, precision_of, precisions
from normviz.measure.running.runtime import Feeds
from normviz.measure.running.subject import Subject

_CHOOSERS = ("Compress", "NonMaxSuppression", "NonZero")
"""The ops for which the values of their inputs decide how many elements they give."""


class Outputs:
    def __init__(self, before: Subject, after: Subject, options: Options, *, has_folds: bool) -> None:
        self._first, self._second, self._options, self._has_folds = before.main, after.main, options, has_folds
        self._changed = interface.mismatches(before.main, after.main)
        self.precisions = precisions(before.main)
        """By output."""
        if interface.is_conversion(before.main, after.main):
            self.precisions = {name: self._after_conversion(name, own) for name, own in self.precisions.items()}

    def judge(self, trials: Sequence[Trial], results: Sequence[Feeds], variants: Variants) -> tuple[Output, ...]:
        """Each on the sample that counts for it. The parts of a sequence or map are called "name[key]"."""
        judged: dict[str, list[Output]] = defaultdict(list)
        for (sample, before), after in zip(trials, results, strict=True):
            witness = Witness(variants, sample.feeds)
            for part in filter(self._is_shared, {**before, **after}):
                judged[part].append(self._judge(part, sample.name, before.get(part), after.get(part), witness))
        return tuple(map(worst, judged.values()))

    def _output_with(self, part: str) -> str:
        return max((each for each in self._second.outputs if part == each or part.startswith(f"{each}[")), key=len)

    def _is_shared(self, part: str) -> bool:
        return self._output_with(part) in self._first.outputs

    def _judge(self, part: str, sample: str, before: Array | None, after: Array | None, witness: Witness) -> Output:
        name = self._output_with(part)
        precision, fact = self.precisions[name], self._first.fact(name)
        if how := self._changed.get(name) or self._other_type(name, before, after):
            return output_of(mismatched(part, how), sample, precision, self._options)
        judge = Judge(part, precision, self._options, fact.is_data, name in self._selected, self._has_folds)
        return judge(sample, before, after, witness)

    def _other_type(self, name: str, before: Array | None, after: Array | None) -> str | None:
        """For an output whose type shows only when it is run."""
        if before is None or after is None or (self._first.fact(name).dtype and self._second.fact(name).dtype):
            return None
        old, new = before.dtype, after.dtype
        is_converted = old.kind == new.kind == "f" and interface.is_conversion(self._first, self._second)
        return None if old == new or old.kind == new.kind == "U" or is_converted else f"is of {new}, not {old}"

    def _after_conversion(self, name: str, own: str) -> str:
        """The second model's inner types count only as far as its interface shows them."""
        types = [self._second.fact(each).dtype for each in (*self._second.inputs, name)]
        return own if own == "exact" else coarsest([own, *(precision_of(each) for each in types if each in FLOATS)])

    @cached_property
    def _selected(self) -> set[str]:
        main = self._first
        if not any(node.op in _CHOOSERS for node in main.nodes):
            return set()
        return {name for name in main.outputs if any(node.op in _CHOOSERS for node in needed_for(main, [name]))}
