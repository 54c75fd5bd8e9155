"""What each command does and prints. Each returns the exit status."""

import argparse
import json
import math
from typing import Any

from normviz import api
from normviz.cli.selection import decide
from normviz.cli.terminal import progress, say
from normviz.errors import NormvizError
from normviz.files.save import require_writable
from normviz.measure.metrics import Difference
from normviz.measure.options import Options
from normviz.measure.providers import label
from normviz.measure.runtime import Job
from normviz.render.numbers import counted, short
from normviz.render.words import NOTHING_FOUND, SIGNS
from normviz.review.comparison import Comparison
from normviz.review.match import Match
from normviz.review.review import Review

DONE, DIFFERENT, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130

_FLAGS = {"shapes": "shapes= is --shape NAME=1,3,H,W", "max_opset": "max_opset is --max-opset N"}
_WIDEST_ID = 60


def lab(args: argparse.Namespace) -> int:
    from normviz.ui.lab import launch

    return launch(args.model, args.rest)


def scan(args: argparse.Namespace) -> int:
    review, _ = _open(args)
    if args.json:
        about = {"model": args.model, "target": review.target}
        print(json.dumps({**about, "matches": [match.to_dict() for match in review]}, indent=2))
        return DONE
    id_width = min(max((len(match.id) for match in review), default=0), _WIDEST_ID)
    summary_width = max((len(match.summary) for match in review), default=0)
    for match in review:
        say(f"{SIGNS[match.status]} {match.id:{id_width}}  {match.summary:{summary_width}}  {_forms(match)}".rstrip())
        if match.reason:
            say(f"    {match.reason}")
    for setting in dict.fromkeys(match.refusal.setting for match in review if match.refusal):
        if setting:
            say(f"On the command line, {_FLAGS[setting]}.")
    if any(form != match.form for match in review for form in match.forms):
        say("To take a form in brackets, give 'normviz fold' --form PATTERN=NAME.")
    say(review.snapshot().headline() if review.matches else NOTHING_FOUND)
    return DONE


def fold(args: argparse.Namespace) -> int:
    if not args.verify:
        flags = ["provider"] if args.recommend else ["provider", "python", "inputs", "tolerance"]
        _require_unset(args, flags, "without --verify")
    review = _open_to_write(args, is_text=False)
    decide(review, args, args.recommend)
    for match in review:
        if match.recommendation:
            say(f"{SIGNS[match.status]} {match.id}: {match.recommendation}")
    if args.verify:
        comparison = review.compare(**{**_measuring(args), "providers": args.provider or "cpu"}, speed=False)
        _print_comparison(comparison)
        if not comparison.passed:
            say("normviz: the outputs differ, so nothing was written.", error=True)
            return DIFFERENT
    say(f"Wrote {review.save(args.output)}: {review.snapshot().folds_summary()}")
    _print_remarks(review)
    return DONE


def compare(args: argparse.Namespace) -> int:
    comparison = api.compare(args.before, args.after, **_measuring(args))
    if args.json:
        print(json.dumps(comparison.to_dict(), indent=2))
    else:
        _print_comparison(comparison)
    return DONE if comparison.passed else DIFFERENT


def report(args: argparse.Namespace) -> int:
    if args.no_measure:
        _require_unset(args, ["provider", "python", "inputs", "tolerance"], "with --no-measure")
    review, passed = _open_to_write(args, is_text=True), True
    decide(review, args)
    if not args.no_measure:
        passed = review.compare(**_measuring(args)).passed
        job, options = Job(args.python, args.timeout, progress), Options(None, args.provider, args.tolerance, args.seed)
        forms = [match.form for match in review if match.form]
        review.results.measure_forms(review.snapshot(), forms, job, options, real=False)
    say(f"Wrote {review.report(args.output)}{'' if passed else ': the outputs differ'}")
    return DONE if passed else DIFFERENT


def _open(args: argparse.Namespace) -> tuple[Review, list[str]]:
    review, leftovers = api.resume(args.model, args.decisions, args.target, args.max_opset, dict(args.shape or ()))
    for sentence in leftovers:
        say(f"normviz: {sentence}", error=True)
    return review, leftovers


def _open_to_write(args: argparse.Namespace, *, is_text: bool) -> Review:
    """A bad destination or the wrong decisions file should fail before anything is measured."""
    review, leftovers = _open(args)
    review.keep(args.inputs)
    require_writable(args.output, review.snapshot().source, review.snapshot().kept, is_text=is_text)
    if args.decisions and not args.form:  # which may make them apply, and says so if it finds none
        api.require_some_apply(review, args.decisions, leftovers)
    return review


def _require_unset(args: argparse.Namespace, flags: list[str], when: str) -> None:
    for name in flags:
        if getattr(args, name) is not None:
            raise NormvizError(f"--{name} has no effect {when}.")


def _measuring(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in ("inputs", "python", "tolerance", "seed", "timeout")}
    return {**given, "providers": args.provider, "progress": progress}


def _forms(match: Match) -> str:
    """Such as "native [layer-norm]": the form that it takes, and in brackets the others."""
    others = ", ".join(form.name for form in match.forms if form != match.form)
    return " ".join(filter(None, [match.form.name if match.form else "", f"[{others}]" if others else ""]))


def _print_remarks(review: Review) -> None:
    if refused := [match.code for match in review if match.code]:
        causes = ", ".join(dict.fromkeys(refused))
        say(f"Refused: {counted(len(refused), 'chain')} ({causes}). 'normviz scan' with the same settings says why.")
    if inexact := [match for match in review if match.status == "open" and not match.exact]:
        say(f"Left: {counted(len(inexact), 'approximate fold')}. To take one, give --only its full id.")
    snapshot = review.snapshot()
    for op in dict.fromkeys(form.op for form in snapshot.accepted.values()):
        if warning := snapshot.target.warnings.get(op):
            say(warning)


def _print_comparison(comparison: Comparison) -> None:
    for line in repr(comparison).splitlines():
        say(line)
    for name, text in comparison.inputs.items():
        say(f"  input {name}: {text}")
    for run in comparison.runs:
        for output in run.outputs:
            say(f"  output {output.name} on {label(run.provider)}: {_figures(output)}")


def _figures(output: Difference) -> str:
    text = f"max absolute error {short(output.max_abs_error)} at {list(output.index)}, mean {short(output.mean)}"
    if output.nans_before or output.nans_after:
        text += f", NaNs {output.nans_before} before and {output.nans_after} after"
    if math.isfinite(output.relative_error):
        return f"{text}; passes at {short(output.relative_error)}"
    return f"{text}; no tolerance passes"
