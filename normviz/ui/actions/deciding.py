"""Accept, reject, reopen, undo and redo, for one match or many."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal

from normviz.errors import NormvizError
from normviz.families.changes.finding import ChangedRegion
from normviz.measure.running.runtime import Job
from normviz.providers.catalogue import label_of_spelling
from normviz.render.numbers import counted
from normviz.review.plan import Choices
from normviz.review.snapshot import Snapshot
from normviz.review.transaction import Transaction
from normviz.ui.actions.converting import start_repair
from normviz.ui.actions.mixing import start_recommending
from normviz.ui.actions.request import Request

DecidedStatus = Literal["open", "accepted", "rejected"]

_LEFT_OPEN = {
    "approximate": "would be approximate; accept such folds one by one",
    "measured": "only a rule offers; press Recommend, or pick the form “rule” and accept all as that",
    "change": "Recommend has left out; accept such changes one by one",
    "remedy": "would stay in float32; press Recommend, or pick the form “float32” and accept all as that",
}
"""Why accepting many matches at once passes over one, by the sort of its form."""


def do_decide(request: Request, status: DecidedStatus) -> None:
    """Accept, reject or reopen the match in view, in the form in view.

    If that is the match's own form, the decision does not name it, so that it follows the target.
    """
    match = request.match
    _decide(request, [match.id], status, None if request.form == match.form else request.picked)


def do_decide_many(request: Request, ids: list[str], status: DecidedStatus, form: str | None) -> None:
    """Accept, reject or reopen those of these matches that are eligible, and tell the user how many.

    It overturns no decision, not even one that has not reached the screen, and without a `form` accepts only proved
    folds, and those of a second model's changes that Recommend has not left out. With a `form`, accepted matches change
    to that form, and naming the form "rule" accepts the matches of rules.
    """
    shown, snapshot = request.snapshot, request.review.snapshot()
    matches = [snapshot.plan.by_id[key] for key in ids]
    unchanged = (each for each in matches if _is_as_shown(each, shown, snapshot))
    wanted = [each for each in unchanged if _is_eligible(snapshot, each, status, form)]
    is_keep_picked = status == "accepted" and request.picked is None
    eligible = dict.fromkeys(each for each in wanted if not (is_keep_picked and each.id == request.id))
    eligible = _without_overlaps(snapshot, eligible) if status == "accepted" and form is None else eligible
    _decide(request, [each.id for each in eligible], status, form)
    verb = {"accepted": "Accepted", "rejected": "Rejected", "open": "Reopened"}[status]
    sentences = [f"{verb} {len(eligible):,} of {len(ids):,}{f' as {form}' if form else ''}."]
    if status == "accepted" and (replaced := sum(snapshot.statuses[each.id] == "accepted" for each in eligible)):
        sentences.append(f"You had accepted {replaced:,} of those in another form.")
    if is_keep_picked and any(each.id == request.id for each in wanted):
        sentences.append(f"'{request.id}' was left as it is, since you have picked “keep” for it.")
    if status != "open":
        sentences += _what_stays(snapshot, [each for each in matches if each not in eligible], status)
    request.controller.tell(" ".join(sentences), "plain")


def do_undo(request: Request) -> list[str]:
    """Undo the last change, and return the ids of the matches that changed."""
    return _retrace(request, request.review.undo, "Undone")


def do_redo(request: Request) -> list[str]:
    return _retrace(request, request.review.redo, "Redone")


def do_recommend(request: Request) -> None:
    controller, review, snapshot = request.controller, request.review, request.snapshot
    if controller.tasks.is_pending("recommend"):
        return
    if snapshot.plan.precision.converts:
        start_repair(request, request.review.snapshot())
        return
    own, chosen = label_of_spelling(snapshot.target.provider), request.document.provider_names(snapshot)
    provider = own if own in chosen or not chosen else chosen[0]
    options = replace(request.document.options, providers=provider)
    if snapshot.plan.changes:
        start_recommending(request, options)
        return
    if not (total := len(snapshot.recommendable(snapshot.plan.by_id))):
        controller.tell(_why_nothing_to_recommend(snapshot), "plain")
        return

    def work(job: Job) -> None:
        accepted = review.recommend_among(snapshot, snapshot.plan.by_id, job, options)
        if not accepted and review.snapshot().plan is not snapshot.plan:
            controller.tell("The target, opset or shapes changed meanwhile, so nothing was accepted.", "warn")
        else:
            outcome = f"Measured the forms of {counted(total, 'chain')} on {provider} and accepted {len(accepted)}."
            controller.tell(f"{outcome} Each match says why, under its forms.", "plain")

    controller.tasks.start("recommend", work, request.document.python)


def _why_nothing_to_recommend(snapshot: Snapshot) -> str:
    statuses = set(snapshot.statuses.values())
    if "open" in statuses:
        return "Only approximate folds are open. Recommend never takes those: look at each, and accept it yourself."
    if statuses & {"accepted", "rejected"}:
        return "No match is open. Reopen those that Recommend is to decide on."
    return "This model has nothing that can be folded, so there is nothing to recommend."


def _decide(request: Request, ids: Sequence[str], status: DecidedStatus, form: str | None) -> None:
    review, shown = request.review, request.snapshot
    now = review.snapshot()
    for choices in map(shown.plan.by_id.__getitem__, ids):
        if not _is_as_shown(choices, shown, now):
            raise NormvizError(f"'{choices.id}' has changed since you asked, so nothing was done. Look, and try again.")
    if status == "accepted":
        review.accept(*ids, form=form)
    elif status == "rejected":
        review.reject(*ids)
    else:
        review.reopen(*ids)


def _is_as_shown(choices: Choices, shown: Snapshot, now: Snapshot) -> bool:
    return (shown.decision(choices), shown.form(choices)) == (now.decision(choices), now.form(choices))


def _retrace(request: Request, move: Callable[[], bool], done: str) -> list[str]:
    """Undo or redo by calling `move`, and return the ids of the matches that visibly changed.

    A change of one match needs no notice. The user is told of anything else, above all of decisions that the present
    settings do not show.
    """
    earlier = request.review.snapshot()
    move()
    later = request.review.snapshot()
    count = len({each.id for each in set(earlier.stored().entries) ^ set(later.stored().entries)})
    shown = [
        key
        for key, status in later.statuses.items()
        if (status, later.forms[key]) != (earlier.statuses[key], earlier.forms[key])
    ]
    if (unseen := count - len(shown)) > 0:
        text = f"{done}: {counted(count, 'decision')}, {unseen:,} of them made for another target, opset or shapes."
        request.controller.tell(f"{text} Those settings are changed in the header, and not by Undo.", "warn")
    elif count > 1:
        request.controller.tell(f"{done}: {counted(count, 'decision')}.", "plain")
    return shown


def _is_eligible(snapshot: Snapshot, choices: Choices, status: DecidedStatus, name: str | None) -> bool:
    present = snapshot.statuses[choices.id]
    if status == "open":
        return present in ("accepted", "rejected")
    if status == "rejected":
        return present == "open"
    if name is None:
        made = snapshot.recommendations.get(choices.id)
        is_wanted = isinstance(choices.finding, ChangedRegion) and not (made and made.form is None)
        return present == "open" and (form := snapshot.form(choices)) is not None and (form.is_proved or is_wanted)
    form = choices.named(name)
    is_free = snapshot.is_undecided(choices) or snapshot.accepted_form(choices) not in (None, form)
    return is_free and form is not None and form.trust != "approximate" and not snapshot.overlap(form)


def _without_overlaps(snapshot: Snapshot, matches: Iterable[Choices]) -> dict[Choices, None]:
    """The matches that can be accepted together. Of two that overlap, a proved fold goes before a change."""
    trial = Transaction(snapshot)
    for choices in sorted(matches, key=lambda each: not each.finding.is_proved):
        trial.accept([choices] if trial.snapshot.form(choices) else [])
    return dict.fromkeys(trial.accepted)


def _what_stays(snapshot: Snapshot, left: Sequence[Choices], status: DecidedStatus) -> list[str]:
    opposite = "rejected" if status == "accepted" else "accepted"
    decided = sum(snapshot.statuses[each.id] == opposite for each in left)
    forms = filter(None, (snapshot.forms[each.id] for each in left if snapshot.is_undecided(each)))
    trusts = Counter(
        "change" if isinstance(form.finding, ChangedRegion) else form.trust if form.finding.is_local else "remedy"
        for form in forms
    )
    counts = {f"you had {opposite}": decided}
    if status == "accepted":
        counts["cannot be folded"] = sum(snapshot.statuses[each.id] == "refused" for each in left)
        counts |= {why: trusts[trust] for trust, why in _LEFT_OPEN.items()}
    return [f"Not changed: {count:,} that {why}." for why, count in counts.items() if count]
