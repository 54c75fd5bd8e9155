"""Turn --decisions, --only, --skip, --form and --recommend into decisions."""

import argparse
import fnmatch

from normviz.cli.measuring import job_of, options_of
from normviz.cli.terminal import say
from normviz.errors import NormvizError
from normviz.families.float16 import WITHOUT_PLACES
from normviz.render.numbers import counted
from normviz.render.words import short_name
from normviz.review.match import Match
from normviz.review.review import Review


def decide(review: Review, args: argparse.Namespace, recommend: str | None = None) -> None:
    """Accept and reject the review's matches as the flags say.

    The review already holds the decisions of the --decisions file, if there is one. Without one, every exact fold is
    wanted. `recommend` is the provider on which to measure and choose each match's form. Of a second model's changes,
    those that --only does not name in full are taken as far as they stay within the tolerance.
    """
    allowed = _narrow(review, args.only, [each for each in args.skip or () if not _names_places(review, each)])
    named = [match for match in allowed if _is_named(match, args.only or [])]
    wanted = [match for match in allowed if match in named or _is_wanted(review, match, args)]
    for pattern, name in (each for each in args.form or () if not _names_places(review, each[0])):
        _accept_as(review, pattern, name, wanted)
    if recommend:
        review.accept(*(match for match in named if not review.snapshot().recommendable([match.id])))
        _recommend(review, allowed, args, recommend)
    else:
        review.accept(*named)
        if not args.decisions:
            review.accept_open(allowed)
    if review.snapshot().plan.changes and (recommend or not args.decisions):
        provider = args.provider or recommend or review.snapshot().target.provider
        options = options_of(args, provider, speed=not args.no_speed)
        review.mixing.recommend(review.snapshot(), {match.id for match in allowed}, job_of(args), options)


def decide_places(review: Review, args: argparse.Namespace) -> bool:
    """Apply the --skip and --form that name places in float16, once those are found. Returns whether there are any."""
    skipped = [each for each in args.skip or () if _names_places(review, each)]
    forms = [each for each in args.form or () if _names_places(review, each[0])]
    review.reject(*_matching(review, skipped))
    for pattern, name in forms:
        _accept_as(review, pattern, name, [match for match in review if match.status != "rejected"])
    return bool(skipped or forms)


def _names_places(review: Review, pattern: str) -> bool:
    is_of_a_place = pattern in WITHOUT_PLACES.kinds or WITHOUT_PLACES.id_suffix in pattern
    return is_of_a_place and review.snapshot().plan.precision.converts


def _narrow(review: Review, only: list[str] | None, skip: list[str]) -> list[Match]:
    """Reopen accepted matches that --only leaves out, and reject those that --skip names. Return the other matches."""
    allowed, skipped = set(_matching(review, only) if only else review), set(_matching(review, skip))
    review.reopen(*(match for match in review if match.status == "accepted" and match not in allowed))
    review.reject(*skipped)
    return [match for match in review if match in allowed and match not in skipped]


def _is_wanted(review: Review, match: Match, args: argparse.Namespace) -> bool:
    """Whether a match that --only and --skip allow is to be folded without being named in full.

    Without a decisions file, that is any match with a proved form. With one, it is any match that the file accepts,
    even if it needs another form under these settings.
    """
    if not args.decisions:
        return any(form.is_proved for form in match.forms)
    snapshot = review.snapshot()
    decision = snapshot.decision(snapshot.plan.by_id[match.id])
    return decision is not None and decision.status == "accepted"


def _is_named(match: Match, only: list[str]) -> bool:
    """Whether --only names a match in full: by its id, or by the name of its rule.

    A fold that is not proved must be asked for in this way. A pattern is not enough.
    """
    return match.id in only or (not match.finding.is_proved and match.kind in only and match.foldable)


def _recommend(review: Review, matches: list[Match], args: argparse.Namespace, provider: str) -> None:
    snapshot, ids = review.snapshot(), [match.id for match in matches]
    if not snapshot.recommendable(ids) and not snapshot.plan.changes:
        say("normviz: no match with a proved form or a rule's is left for --recommend to decide.", error=True)
    review.recommend_among(snapshot, ids, job_of(args), options_of(args, provider, speed=not args.no_speed))


def _accept_as(review: Review, pattern: str, name: str, wanted: list[Match]) -> None:
    fitting = set(_matching(review, [pattern]))
    matches = [match for match in wanted if match in fitting]
    if not matches:
        raise NormvizError(f"--form {pattern}={name} names no match that is being folded.")
    having = [match for match in matches if any(form.name == name for form in match.forms)]
    review.accept(*(having or matches), form=name)  # If no match has the form, this raises and says why.
    if lacking := len(matches) - len(having):
        say(f"normviz: '{pattern}' also fits {counted(lacking, 'chain')} without the form '{name}'.", error=True)


def _matching(review: Review, patterns: list[str]) -> list[Match]:
    def fits(match: Match, pattern: str) -> bool:
        names = match.id, match.kind, short_name(match.kind)
        return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names)

    found = []
    for pattern in patterns:
        found += [match for match in review if fits(match, pattern)] or [review[pattern]]  # This raises, with a hint.
    return found
