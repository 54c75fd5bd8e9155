"""Choose among sets of forms by measuring the whole model, for a target whose forms pay off only together."""

from collections.abc import Mapping
from dataclasses import dataclass

from normviz.measure.comparing.evidence import Evidence
from normviz.measure.comparing.folds import compare_choices
from normviz.measure.comparing.ranking import is_needed, rank_forms
from normviz.measure.options import Options
from normviz.measure.running.runtime import Job, runtime
from normviz.review.plan import Choices
from normviz.review.snapshot import Snapshot
from normviz.rewrite.form import Form

EvidenceByMatch = Mapping[Choices, Mapping[Form, Evidence]]
"""For each match, the measurement of each of its forms in isolation."""


@dataclass(frozen=True)
class Confirmation:
    """The forms that were chosen by measuring the whole model, together with that measurement."""

    forms: frozenset[Form]
    """The forms to accept: the best set, or if that is no gain, only those whose chains cannot be kept."""
    evidence: Evidence
    """The comparison of the model with the best set of forms against the model with only its present folds."""


def confirm(snapshot: Snapshot, measured: EvidenceByMatch, job: Job, options: Options) -> Confirmation | None:
    """Measure the whole model with up to two sets of forms, and choose the forms to accept.

    One set has each match's first sound form, and the other its best by the form's own time. A form is sound if
    `rank_forms` ranks it. Returns None if no form is sound.
    """
    present = list(snapshot.accepted.values())
    sets = dict.fromkeys(_chosen(snapshot, measured, by_time=by_time) for by_time in (False, True))
    if not (candidates := [forms for forms in sets if forms]):
        return None
    with runtime(job) as worker:
        tried = {
            forms: compare_choices(worker, snapshot.plan.rewriter, present, [*present, *forms], options)
            for forms in candidates
        }
    best = min(tried, key=lambda forms: (not _does_no_harm(tried[forms]), _ratio(tried[forms])))
    if _does_no_harm(tried[best]):
        return Confirmation(frozenset(best), tried[best])
    evidence = {form: found for each in measured.values() for form, found in each.items()}
    needed = (form for form in best if is_needed(evidence[form], evidence[form].completed[0].provider))
    return Confirmation(frozenset(needed), tried[best])


def _chosen(snapshot: Snapshot, measured: EvidenceByMatch, *, by_time: bool) -> tuple[Form, ...]:
    """The best-ranked form of each match, passing over any that overlaps an accepted form or an earlier choice."""
    chosen, removed = [], {node for form in snapshot.accepted.values() for node in form.nodes}
    for choices, by_form in measured.items():
        by_name = {form.name: found for form, found in by_form.items() if by_time or form in choices.preferred}
        ranked = rank_forms(by_name, next(iter(by_form.values())).completed[0].provider, by_time=by_time)
        forms = (snapshot.require_form(choices, name) for name in ranked)
        if form := next((each for each in forms if removed.isdisjoint(each.nodes)), None):
            chosen.append(form)
            removed.update(form.nodes)
    return tuple(chosen)


def _does_no_harm(whole: Evidence) -> bool:
    """Whether a set of forms does no harm to the whole model: its outputs do not differ, and it is no slower.

    Each form has passed alone, so an inconclusive comparison does not count against the set.
    """
    return whole.verdict != "different" and not (whole.timing and whole.timing.may_be_slower)


def _ratio(whole: Evidence) -> float:
    return whole.timing.ratio if whole.timing else 1
