"""What makes a wrong run right: a pass of the optimizer that is switched off, or another form of a match."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from normviz.errors import NormvizError
from normviz.measure.checking.optimizer import passes_to_blame
from normviz.measure.checking.record import CheckedRun
from normviz.measure.comparing.evidence import Outcome
from normviz.measure.comparing.folds import folded
from normviz.measure.locating.matches import Matches
from normviz.measure.metrics import difference
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.runtime import RunError
from normviz.measure.running.subject import Subject
from normviz.rewrite.form import Form
from normviz.rewrite.rewriter import Rewriter

IsWrong = Callable[[ModelRun], bool]


class Cures:
    """Finds the cures of a wrong run, and tries each on the whole, untouched model."""

    def __init__(self, rewriter: Rewriter, matches: Matches) -> None:
        self._rewriter, self._matches = rewriter, matches

    def added_to(self, found: CheckedRun, model: ModelRun, are_outputs_wrong: IsWrong, tolerance: float) -> CheckedRun:
        """Return `found` with the cures that work: the optimizer passes to switch off, and another form for the match.

        Outputs that magnify rounding cannot show whether a cure works, so then the origin's own nodes are run and
        judged.
        """
        origin, can_tell = (
            found.origin,
            found.failure or any(each.outcome == Outcome.DIFFERENT for each in found.outputs),
        )

        def is_wrong(other: ModelRun) -> bool:
            with suppress(RunError):
                if can_tell or not origin:
                    return are_outputs_wrong(other)
                actual = other.tensors([origin.tensor], origin.part.inputs)[origin.tensor]
                return difference("", origin.part.expected[origin.tensor], actual).error > tolerance
            return True

        passes = passes_to_blame(model, is_wrong) if model.run.is_optimized else ()
        if origin and origin.match and can_tell:
            curing = (forms for forms in self._choices(origin.match) if self._cures(forms, model, is_wrong))
            if forms := next(curing, None):
                origin = replace(origin, form=forms[origin.match].name, cured_matches=tuple(forms))
        return replace(found, passes=passes, origin=origin and replace(origin, passes=passes))

    def _choices(self, key: str) -> Iterator[dict[str, Form]]:
        """Yield the forms to try, by match: each for the match `key` alone, and then for all matches like it.

        The matches that are alike may all go wrong in the same way.
        """
        if key not in (offers := self._matches.offers):
            return
        names = [form.name for form in offers[key].forms if form != self._matches.accepted.get(key) and not form.hazard]
        for keys in dict.fromkeys([(key,), tuple(dict.fromkeys([key, *self._matches.like([key], accepted_too=True)]))]):
            for name in names:
                yield {each: form for each in keys for form in offers[each].forms if form.name == name}

    def _cures(self, forms: dict[str, Form], model: ModelRun, is_wrong: IsWrong) -> bool:
        """Whether the run is right once the model has these forms, beside those that are accepted already."""
        model.runtime.job.progress(f"Trying the form '{next(iter(forms.values())).name}'")
        chosen = list({**self._matches.accepted, **forms}.values())
        removed = [node for form in chosen for node in form.live_nodes]
        if len(set(removed)) < len(removed):
            return False
        try:
            subject = folded(self._rewriter, chosen, Subject(self._rewriter.model, self._rewriter.main))
        except NormvizError:  # The model cannot be written with this form.
            return False
        return not subject.lacks_kernels_on(model.run.provider) and not is_wrong(replace(model, subject=subject))
