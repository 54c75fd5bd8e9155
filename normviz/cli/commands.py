"""What each command does and prints. Each returns the exit status."""

import argparse
import json
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from markupsafe import Markup

from normviz import api
from normviz.cli import measuring
from normviz.cli.remarks import recommendations, remarks
from normviz.cli.rules import rules_in
from normviz.cli.selection import decide, decide_places
from normviz.cli.terminal import say
from normviz.errors import NormvizError
from normviz.examples import EXAMPLES, example
from normviz.families.choice import ALL
from normviz.families.registry import FAMILIES, names_of
from normviz.files.case import require_free
from normviz.files.paths import user_path
from normviz.files.save import require_writable, save_text
from normviz.measure.options import Options
from normviz.render import audit as audit_view
from normviz.render import check as check_view
from normviz.render import conversion, overview
from normviz.render.evidence_text import lines
from normviz.render.report import page
from normviz.render.verdicts import verdict
from normviz.render.words import NOTHING_FOUND, STATUS_SIGNS, short_name
from normviz.review import notices
from normviz.review.audit import Audit
from normviz.review.check import Check
from normviz.review.conversion import Conversion
from normviz.review.diff import Diff
from normviz.review.extract import extract as extract_part
from normviz.review.match import Match
from normviz.review.review import Review

DONE, NOT_PASSED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

Result = TypeVar("Result", Audit, Check)

_FLAGS = {"shapes": "shapes= is --shape NAME=1,3,H,W", "max_opset": "max_opset is --max-opset N"}
_WIDEST_ID = 60
ORIGIN = "origin"
"""The word that tells `normviz extract` to write the nodes at which `normviz check` finds that a run goes wrong."""


def lab(args: argparse.Namespace) -> int:
    from normviz.ui.lab import launch

    return launch(args.model, args.rest)


def scan(args: argparse.Namespace) -> int:
    review, _ = _open(args, ALL)
    if args.json:
        about = {"model": args.model, "target": review.target, "overview": review.overview().to_dict()}
        print(json.dumps({**about, "matches": [match.to_dict() for match in review]}, indent=2))
        return DONE
    id_width = min(max((len(match.id) for match in review), default=0), _WIDEST_ID)
    summary_width = max((len(match.summary) for match in review), default=0)
    told: dict[str, str] = {}
    for match in review:
        sign = STATUS_SIGNS[match.status]
        say(f"{sign} {match.id:{id_width}}  {match.summary:{summary_width}}  {_forms(match)}".rstrip())
        if match.reason:
            first = told.setdefault(match.reason, match.id)
            say(f"    {match.reason}" if first == match.id else f"    As for {first}.")
    for setting in dict.fromkeys(match.refusal.setting for match in review if match.refusal):
        if setting:
            say(f"On the command line, {_FLAGS[setting]}.")
    if review.diff:
        say("'normviz diff --measure' ranks the changes, and 'normviz fold --changes' takes those that do little harm.")
    if any(form != match.form for match in review for form in match.forms):
        say("To take a form in brackets, give 'normviz fold' --form PATTERN=NAME.")
    _print_lines(_of_further_families(review))
    _print_lines(overview.lines(review.overview()))
    _print_lines(notices.of_outlook(review.snapshot()))
    say(review.snapshot().headline() if review.matches else NOTHING_FOUND)
    return DONE


def fold(args: argparse.Namespace) -> int:
    review = _open_to_write(args, is_text=False)
    plan = review.snapshot().plan
    if not (args.verify or plan.precision.converts or (plan.changes and not args.decisions)):
        measuring.require_unset(args, ["provider"] if args.recommend else measuring.FLAGS, "without --verify")
    decide(review, args, args.recommend)
    review.snapshot().require_lowerable()
    details, verdicts = list(recommendations(review)), list[str]()
    for (*body, last), has_passed in _checks(review, args):
        details += body
        verdicts.append(last)
        if not has_passed:
            say("normviz: the check did not pass, so nothing was written.", error=True)
            _print_lines([*details, last])
            return NOT_PASSED
    say(f"Wrote {review.snapshot().save(args.output)}: {review.snapshot().folds_summary()}")
    _print_lines(remarks(review, is_verified=args.verify, lists_runtimes=args.runtimes))
    _print_lines([*details, *(verdicts or ["The outputs were not compared. Add --verify for that."])])
    return DONE


def _checks(review: Review, args: argparse.Namespace) -> Iterator[tuple[list[str], bool]]:
    """Make the measurements that `fold` needs before it writes. Yield the lines of each, and whether it has passed."""
    # --python is given to reach that Python's GPU, so the target's usual providers do not apply.
    usual = () if args.python else review.snapshot().target.verified_on
    options = replace(measuring.options_of(args, args.provider, speed=False), usual_providers=usual, drift=False)
    is_asked = args.verify or any(getattr(args, name) is not None for name in measuring.FLAGS)
    if converted := _converted(review, args, options, is_asked=is_asked):
        yield conversion.lines(converted), converted.passed
    elif review.snapshot().plan.precision.converts:
        yield [f"Not measured again: this very model passed when {args.decisions} was written."], True
    if (mix := review.mix) and not args.verify:
        yield mix.lines(), True
    if args.verify:
        comparison = review.results.measure_model(review.snapshot(), measuring.job_of(args), options)
        yield lines(comparison), comparison.passed


def _converted(review: Review, args: argparse.Namespace, options: Options, *, is_asked: bool) -> Conversion | None:
    """Convert the model if that is asked for, with any remedies that the flags choose."""
    job = measuring.job_of(args)
    converted = review.converting.complete(job, options, is_asked=is_asked)
    return review.converting.complete(job, options, is_asked=is_asked) if decide_places(review, args) else converted


def compare(args: argparse.Namespace) -> int:
    options = measuring.options_of(args, args.provider, speed=not args.no_speed)
    comparison = api.compare_with(args.before, args.after, measuring.job_of(args), options)
    if args.json:
        print(json.dumps(comparison.to_dict(), indent=2))
    else:
        _print_lines(lines(comparison))
    return DONE if comparison.passed else NOT_PASSED


def diff(args: argparse.Namespace) -> int:
    if not args.measure:
        measuring.require_unset(args, measuring.FLAGS, "without --measure")
    found = api.diff(args.before, args.after)
    if args.output:
        found.require_writable(args.output, list(map(user_path, args.inputs or ())))
    if args.measure:
        options = measuring.options_of(args, args.provider, speed=False)
        try:
            found.measure_with(measuring.job_of(args), options)
        except NormvizError:  # The diff is still valid if measuring fails, so show it.
            _show_diff(found, args)
            raise
    _show_diff(found, args)
    return NOT_PASSED if found.changed else DONE


def _show_diff(found: Diff, args: argparse.Namespace) -> None:
    written = [f"Wrote {found.report(args.output)}"] if args.output else []
    if args.json:
        print(json.dumps(found.to_dict(), indent=2))
    else:
        hint = "Add --measure to run both models, and to rank the changes by their harm."
        _print_lines([*found.view.lines(), *written, *([hint] if found.regions and not args.measure else [])])


def report(args: argparse.Namespace) -> int:
    if args.no_measure:
        measuring.require_unset(args, measuring.FLAGS, "with --no-measure")
    review = _open_to_write(args, is_text=True)
    decide(review, args)
    _print_lines(notices.of_other_families(review.snapshot().plan))
    if args.no_measure:
        say(f"Wrote {review.report(args.output)}")
        return DONE
    job, options = measuring.job_of(args), measuring.options_of(args, args.provider, speed=not args.no_speed)
    converted = _converted(review, args, options, is_asked=True)
    snapshot = review.snapshot()
    forms = [match.form for match in review if match.form and match.finding.is_measured_alone]
    comparison = review.results.measure_model(snapshot, job, options)
    review.results.measure_forms(snapshot, forms, job, options, real=False)
    if converted and not converted.passed:
        _print_lines([f"Wrote {review.report(args.output)}", str(conversion.verdict(converted))])
        return NOT_PASSED
    _print_lines([f"Wrote {review.report(args.output)}", str(verdict(comparison))])
    return DONE if comparison.passed else NOT_PASSED


def audit(args: argparse.Namespace) -> int:
    review = _open_to_write(args, is_text=True)
    found = review.audit_with(measuring.job_of(args), measuring.options_of(args, None, speed=False))
    _show(found, review, args, audit_view.lines(found), audit_view.everything, _next_steps(found, args))
    return DONE if found.passed else NOT_PASSED


def check(args: argparse.Namespace) -> int:
    review = _open_to_write(args, is_text=True)
    found = _checked(review, args)
    onward = f"For a bug report: {_command('extract', *args.words[1:], ORIGIN, '-o', 'bug')}"
    _show(found, review, args, check_view.lines(found), check_view.everything, [onward] if found.origin else [])
    return DONE if found.passed else NOT_PASSED


def _show(
    found: Result,
    review: Review,
    args: argparse.Namespace,
    text: list[str],
    as_html: Callable[[Result], Markup],
    onward: Iterable[str],
) -> None:
    """Print a result with the next steps before its verdict, or as JSON, and write its page if that is asked for."""
    *details, last = text
    if args.output:
        snapshot, html = review.snapshot(), page(found.subject, [as_html(found)])
        details.append(f"Wrote {save_text(html, snapshot.source, args.output, snapshot.kept)}")
    if args.json:
        print(json.dumps(found.to_dict(), indent=2))
    else:
        _print_lines([*details, *onward, last])


def extract(args: argparse.Namespace) -> int:
    if args.what != ORIGIN:
        measuring.require_unset(args, ["expected", "provider", "tolerance"], f"unless WHAT is '{ORIGIN}'")
    review, _ = _open(args, ALL)
    require_free(args.output)
    what = _checked(review, args) if args.what == ORIGIN else args.what
    if isinstance(what, Check):
        _print_lines(check_view.lines(what))
    job, options = measuring.job_of(args), measuring.options_of(args, None, speed=False)
    folder = extract_part(review.snapshot(), what, args.output, job, options)
    say(f"Wrote {folder}: model.onnx, and its inputs and expected outputs in test_data_set_0")
    where = [word for name in args.provider or () for word in ("--provider", name)]
    where += ["--python", args.python] if args.python else []
    say(f"To run it: {_command('check', str(Path(args.output, 'model.onnx')), '--expected', args.output, *where)}")
    return DONE


def _checked(review: Review, args: argparse.Namespace) -> Check:
    options = replace(measuring.options_of(args, args.provider, speed=False), drift=False)
    return review.results.measure_check(review.snapshot(), args.expected, measuring.job_of(args), options)


def _next_steps(found: Audit, args: argparse.Namespace) -> Iterator[str]:
    if found.is_simulated and not found.passed:
        inputs = (word for path in args.inputs or () for word in ("--inputs", path))
        flags = ["-o", "half.onnx", "--precision", "float16", *inputs]
        yield f"To convert and repair it: {_command('fold', args.model, *flags)}"
    forms = {(short_name(form.finding.kind), form.name) for form in found.fixes.values()}
    if forms and found.is_fixed_by_folds:
        flags = [word for kind, name in sorted(forms) for word in ("--only", kind, "--form", f"{kind}={name}")]
        flags += ["--verify", *(word for path in args.inputs or () for word in ("--inputs", path))]
        yield f"To fold all such norms: {_command('fold', args.model, '-o', 'fixed.onnx', *flags)}"
    if found.keep_in_float32:
        where = "on that page, and by --json" if args.output else "by --json and -o OUT.html"
        yield f"The nodes to keep in float32 are listed {where}."


def _open(args: argparse.Namespace, families: str | None = None) -> tuple[Review, list[str]]:
    """Open the model, and return its review with a sentence on each decision of --decisions that does not apply.

    `families` are looked for unless --families is given. Without either, the decisions file chooses the families.
    """
    rules, shapes = [rule for file in args.rules or () for rule in rules_in(file)], dict(args.shape or ())
    settings = args.target, args.max_opset, shapes, getattr(args, "precision", None), args.families or families
    review, leftovers = api.resume(args.model, args.decisions, *settings, rules, args.changes)
    for sentence in (*notices.of_settings(review.snapshot().plan), *leftovers):
        say(f"normviz: {sentence}", error=True)
    for rule in rules:
        if not any(match.kind == rule.name for match in review):
            say(f"normviz: the rule '{rule.name}' has no match in this model, and no near miss.", error=True)
    return review, leftovers


def _open_to_write(args: argparse.Namespace, *, is_text: bool) -> Review:
    """Open the model for a command that may write a file.

    A bad destination or the wrong decisions file fails here, before anything is measured.
    """
    review, leftovers = _open(args)
    review.keep([*(args.inputs or ()), *(args.rules or ()), *(getattr(args, "expected", None) or ())])
    if args.output is not None:
        require_writable(args.output, review.snapshot().source, review.snapshot().kept, is_text=is_text)
    # --form may make the file's decisions apply, and has its own error for when it finds no match.
    if args.decisions and not getattr(args, "form", None):
        api.require_some_apply(review, args.decisions, leftovers)
    return review


def _of_further_families(review: Review) -> Iterator[str]:
    """Yield a hint on --families if a family that `fold` leaves out by default has a match that can fold."""
    listed = names_of({each.family for each in review.snapshot().plan.by_id.values() if each.forms})
    if further := [name for name in listed if not FAMILIES[name].is_default]:
        names = " and ".join(map(repr, further))
        yield f"To fold the matches of the family {names}, give 'normviz fold' --families {','.join(listed)}."


def _forms(match: Match) -> str:
    """The form that a match takes, and its other forms in brackets, such as "native [layer-norm]"."""
    others = ", ".join(form.name for form in match.forms if form != match.form)
    return " ".join(filter(None, [match.form.name if match.form else "", f"[{others}]" if others else ""]))


def _command(*words: str) -> str:
    """A command line for the user to copy, in which a bundled model goes by its short name."""
    named = (f"example:{Path(word).stem}" if word in map(str, map(example, EXAMPLES)) else word for word in words)
    return shlex.join(["normviz", *named])


def _print_lines(texts: Iterable[str]) -> None:
    for text in texts:
        say(text)
