"""Compare all outputs of two runs, on all samples."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS
from normviz.graph.index import Scope
from normviz.graph.liveness import needed_for
from normviz.measure.comparing import interface
from normviz.measure.comparing.evidence import FAR, Outcome, Output
from normviz.measure.comparing.judging import ComparisonKind, Judge, output_of, worst
from normviz.measure.comparing.logits import are_logits, with_top_choices
from normviz.measure.comparing.rounding import Rounding
from normviz.measure.inputs.samples import Sample, Trial
from normviz.measure.metrics import mismatched
from normviz.measure.options import Options
from normviz.measure.precision import coarsest, precision_of, precisions
from normviz.measure.running.runtime import Feeds

_CHOOSERS = ("Compress", "NonMaxSuppression", "NonZero")
"""The ops for which the values of their inputs decide how many elements they give."""


class Outputs:
    """Judges the outputs of two models against each other.

    `first` and `second` may be the same model. `rounding` runs the first in float64 and with nudges, where that is
    needed.
    """

    def __init__(self, first: Scope, second: Scope, rounding: Rounding, options: Options, kind: ComparisonKind) -> None:
        self._first, self._second, self._rounding = first, second, rounding
        self._options, self._kind = options, kind
        self._changed = interface.mismatches(first, second)
        self.precisions = precisions(first)
        """The precision of each output, by name."""
        if interface.is_conversion(first, second):
            self.precisions = {name: self._after_conversion(name, own) for name, own in self.precisions.items()}
        for name, own in self.precisions.items():
            self.precisions[name] = own if own == "exact" else coarsest([own, options.converted_to])
        self.precision = coarsest(["float32", *self.precisions.values()])

    def judge(self, trials: Sequence[Trial], results: Sequence[Feeds], least: str = "float32") -> tuple[Output, ...]:
        """Judge each output on every sample, and return the worst result for each.

        The parts of a sequence or map are called "name[key]". No output that is computed in floats is held to a finer
        precision than `least`.
        """
        judged: dict[str, list[Output]] = defaultdict(list)
        for (sample, before), after in zip(trials, results, strict=True):
            if sample.is_unusual and any(each.outcome == Outcome.DIFFERENT for own in judged.values() for each in own):
                continue  # A difference on ordinary inputs says more.
            for output in self._on(sample, before, after, least):
                judged[output.name].append(output)
        return tuple(map(worst, judged.values()))

    def _on(self, sample: Sample, before: Feeds, after: Feeds, least: str) -> Iterator[Output]:
        for part in filter(self._is_shared, {**before, **after}):
            name, old, new = self._output_with(part), before.get(part), after.get(part)
            own = self.precisions[name]
            precision = own if own == "exact" else coarsest([own, least])
            if how := self._changed.get(name) or self._other_type(name, old, new):
                yield output_of(mismatched(part, how), sample.name, precision, self._options)
                continue
            is_data, is_selected = self._first.fact(name).is_data, name in self._selected
            judge = Judge(part, sample, self._rounding, precision, self._options, is_data, is_selected, self._kind)
            if not sample.is_unusual or _refutes(judge, old, new):
                yield with_top_choices(judge(old, new), old, new) if name in self._logits else judge(old, new)

    def _output_with(self, part: str) -> str:
        return max((each for each in self._second.outputs if part == each or part.startswith(f"{each}[")), key=len)

    def _is_shared(self, part: str) -> bool:
        return self._output_with(part) in self._first.outputs

    def _other_type(self, name: str, before: Array | None, after: Array | None) -> str | None:
        """Say how an output's type has changed, if that shows only in a run. Return None if it has not."""
        if (
            self._first is self._second
            or before is None
            or after is None
            or (self._first.fact(name).dtype and self._second.fact(name).dtype)
        ):
            return None
        old, new = before.dtype, after.dtype
        is_converted = old.kind == new.kind == "f" and interface.is_conversion(self._first, self._second)
        return None if old == new or old.kind == new.kind == "U" or is_converted else f"is of {new}, not {old}"

    def _after_conversion(self, name: str, own: str) -> str:
        """The precision of an output after a conversion: the coarser of `own` and the second model's float types.

        Only the types of that model's inputs and of this output count, and not those of its inner tensors.
        """
        types = [self._second.fact(each).dtype for each in (*self._second.inputs, name)]
        return own if own == "exact" else coarsest([own, *(precision_of(each) for each in types if each in FLOATS)])

    @cached_property
    def _logits(self) -> set[str]:
        return {name for name in self._first.outputs if are_logits(self._first, name)}

    @cached_property
    def _selected(self) -> set[str]:
        main = self._first
        if not any(node.op in _CHOOSERS for node in main.nodes):
            return set()
        return {name for name in main.outputs if any(node.op in _CHOOSERS for node in needed_for(main, [name]))}


def _refutes(judge: Judge, before: Array | None, after: Array | None) -> bool:
    """Whether an output on unusual inputs shows a fault: the original is accurate there, and the change is far off."""
    error = judge.difference(before, after).error
    is_broken = before is not None and before.dtype.kind == "f" and not np.isfinite(before).all()
    if error <= FAR * judge.tolerance or (is_broken and math.isinf(error)):
        return False
    found = judge(before, after)
    return found.outcome == Outcome.DIFFERENT and (found.error_before or 0) <= found.tolerance
