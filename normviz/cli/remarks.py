"""What `normviz fold` says of a model that it has written."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator

from normviz.families import changes
from normviz.families.changes.finding import NO_EFFECT
from normviz.render import forms
from normviz.render.numbers import counted
from normviz.render.words import STATUS_SIGNS
from normviz.review import notices
from normviz.review.mixing import regions_of
from normviz.review.review import Review
from normviz.review.snapshot import Snapshot
from normviz.rewrite.refusal import Code

_MOST_NAMED, _MOST_LEFT = 3, 8


def remarks(review: Review, *, is_verified: bool, lists_runtimes: bool) -> Iterator[str]:
    snapshot = review.snapshot()
    yield from _left(review)
    yield from _places(snapshot)
    yield from _changes(review, is_verified=is_verified)
    yield from notices.of_other_families(snapshot.plan)
    yield from notices.of_result(snapshot)
    ops = dict.fromkeys(form.op for form in snapshot.accepted.values())
    yield from filter(None, map(snapshot.target.warnings.get, ops))
    yield from (f"'{key}' as {form.name}: {form.hazard}" for key, form in snapshot.accepted.items() if form.hazard)
    yield from _needs(snapshot, in_full=lists_runtimes)
    if not is_verified:
        yield from _unchecked_rules(review)
    if not is_verified and any(form.provider for form in snapshot.accepted.values()):
        yield "Not run on CUDA. --verify runs it there if it can, and checks that its activations suit these kernels."


def recommendations(review: Review) -> Iterator[str]:
    """What --recommend has chosen for each match, after what it has measured on the whole model, which is said once."""
    snapshot = review.snapshot()
    made = {match: snapshot.recommendations.get(match.id) for match in review if match.finding.is_measured_alone}
    yield from dict.fromkeys(forms.together(each.whole) for each in made.values() if each and each.whole)
    for match, each in made.items():
        if each:
            yield f"{STATUS_SIGNS[match.status]} {match.id}: {each.of_match(match.forms)}"


def _left(review: Review) -> Iterator[str]:
    chains = (match for match in review if match.family != changes.NAME)
    refusals = [match.refusal for match in chains if match.refusal and match.refusal.is_fault]
    if overlaps := [each for each in refusals if each.code == Code.OVERLAP]:  # 'normviz scan' accepts nothing.
        yield f"Left: {counted(len(overlaps), 'chain')} that another fold overlaps. {overlaps[0].reason}"
    if refused := [each for each in refusals if each.code != Code.OVERLAP]:
        causes = ", ".join(dict.fromkeys(each.code for each in refused))
        further = " 'normviz scan' with the same settings gives each reason." if refused[1:] else ""
        yield f"Refused: {counted(len(refused), 'chain')} ({causes}). {refused[0].reason}{further}"
    left = [match for match in review if match.status == "open" and not match.recommendation]
    left = [match for match in left if match.finding.is_measured_alone]
    if inexact := [match for match in left if not match.exact and match.finding.is_proved]:
        yield f"Left: {counted(len(inexact), 'approximate fold')}. To take one, give --only its full id."
    for name, count in Counter(match.kind for match in left if not match.finding.is_proved).items():
        ways = f"--recommend cpu takes those that measure well, and --only {shlex.quote(name)} takes them all"
        yield f"Left: {counted(count, 'fold')} by the rule '{name}', which nothing proves. {ways}."


def _places(snapshot: Snapshot) -> Iterator[str]:
    """The first few places of each kind that have each remedy, so that --form and --skip can name them."""
    ids: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, form in snapshot.remedies.items():
        ids[form.finding.kind, form.name].append(key)
    for (kind, name), keys in ids.items():
        others = f" and {len(keys) - _MOST_NAMED:,} more" if keys[_MOST_NAMED:] else ""
        yield f"{kind}, repaired with '{name}': {', '.join(keys[:_MOST_NAMED])}{others}"


def _changes(review: Review, *, is_verified: bool) -> Iterator[str]:
    """The second model's changes that were left out, and what a quantizer needs to leave out the same."""
    regions = regions_of(review.snapshot())
    ranked = review.diff.view.ranking.worst_first if review.diff else []
    matches = [review[regions[place].id] for place in dict.fromkeys([*ranked, *regions])]
    left = [match for match in matches if match.recommendation and match.status == "open"]
    left += [match for match in matches if match.status == "refused" and match.code != NO_EFFECT]
    yield from (f"Left out: {match.id}. {match.reason or match.recommendation}" for match in left[:_MOST_LEFT])
    if left[_MOST_LEFT:]:
        yield f"Left out: {counted(len(left) - _MOST_LEFT, 'further change')}."
    yield from () if regions else notices.of_changes(review.snapshot().plan)
    if names := review.nodes_to_exclude:
        yield f"For ONNX Runtime's quantizer: nodes_to_exclude={names!r}"
    if not is_verified and not review.mix and (taken := sum(match.status == "accepted" for match in matches)):
        yield f"Not checked: {counted(taken, 'change')}, which nothing proves. --verify measures the mix."


def _unchecked_rules(review: Review) -> Iterator[str]:
    taken = (
        match
        for match in map(review.__getitem__, review.snapshot().accepted)
        if match.finding.is_measured_alone and not match.finding.is_proved and not match.recommendation
    )
    for name, count in Counter(match.kind for match in taken).items():
        yield f"Not checked: {counted(count, 'fold')} by the rule '{name}', which nothing proves. --verify measures it."


def _needs(snapshot: Snapshot, *, in_full: bool) -> Iterator[str]:
    ops: dict[tuple[str, str], list[str]] = defaultdict(list)
    for need in notices.runtime_needs(snapshot):
        if need.is_limit:
            ops[need.runtime, need.needs].append(need.op)
    if ops and not in_full:
        yield "Older runtimes may not run the new model. --runtimes lists the versions that it needs."
    elif ops:
        yield "What runtimes need:"
        yield from (f"  {runtime}, for {', '.join(ops[runtime, needs])}: {needs}" for runtime, needs in sorted(ops))
