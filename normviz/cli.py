"""The command line. Exit status: 0 done, 1 the outputs differ, 2 bad input or usage."""

import argparse
import fnmatch
import json
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

from normviz import api
from normviz.errors import NormvizError
from normviz.files.save import require_writable
from normviz.folds import TARGETS
from normviz.match import SIGNS, Match
from normviz.measure.bench import Options
from normviz.measure.comparison import Comparison
from normviz.measure.providers import label
from normviz.measure.runtime import DEFAULT_TIMEOUT, Job
from normviz.pages import NOTHING_FOUND
from normviz.recognize.finding import Kind
from normviz.render.numbers import counted, short
from normviz.review import Review

DONE, DIFFERENT, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    words = list(sys.argv[1:] if argv is None else argv)
    # What follows the model is JupyterLab's, whose flags take values that would pass for a model.
    own = 2 if words[:1] == ["lab"] and words[1:] and (words[1][:1] != "-" or words[1] in ("-h", "--help")) else 1
    args = parser.parse_args(words[:own] if words[:1] == ["lab"] else words)
    args.rest = words[own:]
    try:
        return int(args.run(args))
    except NormvizError as error:
        _say(f"normviz: {error}", error=True)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as in `normviz scan model.onnx | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="normviz", description="Inspect and fold the norms of ONNX models.", epilog=__doc__
    )
    parser.add_argument("--version", action="version", version=f"normviz {metadata.version('normviz')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], int], text: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text)
        sub.set_defaults(run=run)
        return sub

    lab = command("lab", _lab, "open JupyterLab on the inspector; further flags go to JupyterLab")
    lab.add_argument("model", nargs="?", help="a bundled model if left out")
    scan = command("scan", _scan, "list the matches, and why look-alikes do not fold")
    fold = command("fold", _fold, "apply folds and save the model")
    compare = command("compare", _compare, "compare the outputs and times of two models")
    report = command("report", _report, "write the review as one offline HTML page")
    compare.add_argument("before")
    compare.add_argument("after")
    for sub in (scan, fold, report):
        sub.add_argument("model")
        sub.add_argument("--target", choices=list(TARGETS), help="the form to fold into (default: standard)")
        sub.add_argument("--max-opset", type=int, metavar="N", help="never raise the opset past N")
        sub.add_argument(
            "--shape", type=_shape, action="append", metavar="NAME=1,3,H,W", help="promise a shape; repeats"
        )
        sub.add_argument("--decisions", metavar="FILE", help="use the decisions and settings of this file")
    for sub in (fold, report):
        sub.add_argument("-o", "--output", required=True, metavar="OUT")
        sub.add_argument(
            "--only", action="append", metavar="PATTERN", help="ids or kinds to fold, with * and ?; repeats"
        )
        sub.add_argument("--skip", action="append", metavar="PATTERN", help="ids or kinds to leave; repeats")
    for sub in (scan, compare):
        sub.add_argument("--json", action="store_true", help="print JSON")
    fold.add_argument("--verify", action="store_true", help="compare outputs first, and write nothing if they differ")
    report.add_argument("--no-measure", action="store_true", help="pictures and decisions only")
    for sub in (fold, compare, report):
        _add_measuring(sub.add_argument_group("measuring"))
    return parser


def _add_measuring(group: Any) -> None:
    group.add_argument("--provider", action="append", metavar="NAME", help="cpu, gpu, cuda, tensorrt, webgpu; repeats")
    group.add_argument("--python", metavar="PATH", help="the Python whose ONNX Runtime to use")
    group.add_argument("--inputs", metavar="FILE.npz", help="your own inputs")
    group.add_argument("--tolerance", type=float, metavar="SHARE", help="of an output's peak (default: by precision)")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="for made-up inputs")
    group.add_argument("--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS")


def _shape(text: str) -> tuple[str, list[int | str]]:
    name, equals, sizes = text.rpartition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not like x=1,3,H,W")
    parts = [part.strip() for part in sizes.strip("[]()").split(",") if part.strip()]
    return name, [int(part) if part.lstrip("-").isdecimal() else part for part in parts]


def _lab(args: argparse.Namespace) -> int:
    from normviz.ui.lab import launch

    return launch(args.model, args.rest)


def _scan(args: argparse.Namespace) -> int:
    review, _ = _review(args)
    if args.json:
        about = {"model": args.model, "target": review.target}
        print(json.dumps({**about, "matches": [match.to_dict() for match in review.matches]}, indent=2))
        return DONE
    width = max((len(match.id) for match in review.matches), default=0)
    for match in review.matches:
        _say(f"{SIGNS[match.status]} {match.id:{min(width, 60)}}  {match.summary}")
        if match.reason:
            _say(f"    {match.reason}")
    for argument, flag in {"shapes=": "--shape NAME=1,3,H,W", "max_opset": "--max-opset N"}.items():
        if any(argument in (match.reason or "") for match in review):
            _say(f"On the command line, {argument} is {flag}.")
    _say(review._headline() if review.matches else NOTHING_FOUND)
    return DONE


def _fold(args: argparse.Namespace) -> int:
    if not args.verify:
        _require_no_measuring(args, "without --verify")
    review = _chosen(args)
    if args.verify:
        comparison = review.compare(**{**_measuring(args), "providers": args.provider or "cpu"}, speed=False)
        _print_comparison(comparison)
        if not comparison.passed:
            _say("normviz: the outputs differ, so nothing was written.", error=True)
            return DIFFERENT
    path = review.save(args.output)
    _say(f"Wrote {path}: {counted(len(review._accepted()), 'fold')} · {review._change_summary()}")
    if refused := [match.code for match in review if match.code]:
        causes = ", ".join(dict.fromkeys(refused))
        _say(f"Refused: {counted(len(refused), 'chain')} ({causes}). 'normviz scan' with the same settings says why.")
    if approximate := [match.id for match in review if not match.exact and match.status == "open"]:
        _say(f"Left: {counted(len(approximate), 'approximate fold')}. To take one, give --only its full id.")
    if review.target == "standard" and any(offer.finding.kind == Kind.GROUP for offer in review._accepted()):
        risk = "is slower than the chain, and less accurate or NaN on inputs far from zero mean"
        _say(f"On ONNX Runtime's CPU provider GroupNormalization {risk}. --target ort-cpu avoids that.")
    return DONE


def _compare(args: argparse.Namespace) -> int:
    comparison = api.compare(args.before, args.after, **_measuring(args))
    if args.json:
        print(json.dumps(comparison.to_dict(), indent=2))
    else:
        _print_comparison(comparison)
    return DONE if comparison.passed else DIFFERENT


def _report(args: argparse.Namespace) -> int:
    if args.no_measure:
        _require_no_measuring(args, "with --no-measure")
    review, passed = _chosen(args), True
    if not args.no_measure:
        passed = review.compare(**_measuring(args)).passed
        job, options = (
            Job(args.python, args.timeout, _progress),
            Options(None, args.provider, args.tolerance, args.seed),
        )
        review._record.measure_folds([offer for offer in review._plan.offers if offer.norm], job, options, real=False)
    _say(f"Wrote {review.report(args.output)}{'' if passed else ': the outputs differ'}")
    return DONE if passed else DIFFERENT


def _review(args: argparse.Namespace) -> tuple[Review, list[str]]:
    review, leftovers = api.resume(args.model, args.decisions, args.target, args.max_opset, dict(args.shape or ()))
    for sentence in leftovers:
        _say(f"normviz: {sentence}", error=True)
    return review, leftovers


def _chosen(args: argparse.Namespace) -> Review:
    """The decisions file's folds, or else every exact one, narrowed by --only and --skip."""
    review, leftovers = _review(args)
    require_writable(args.output, review._plan.model, is_text=args.run is _report)
    only = {match.id for pattern in args.only or ["*"] * bool(review.matches) for match in _matching(review, pattern)}
    api.choose_all(review, args.decisions, leftovers)
    review.reopen(*(match for match in review.matches if match.status == "accepted" and match.id not in only))
    review.accept(*only.intersection(args.only or ()))  # named in full, so an approximate fold too
    review.reject(*(match for pattern in args.skip or () for match in _matching(review, pattern)))
    return review


def _matching(review: Review, pattern: str) -> list[Match]:
    def fits(match: Match) -> bool:
        names = match.id, match.kind, match.kind.removesuffix("alization")
        return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name in names)

    return list(filter(fits, review.matches)) or [review[pattern]]  # which raises, with a suggestion


def _require_no_measuring(args: argparse.Namespace, when: str) -> None:
    for name in ("provider", "python", "inputs", "tolerance"):
        if getattr(args, name) is not None:
            raise NormvizError(f"--{name} has no effect {when}.")


def _measuring(args: argparse.Namespace) -> dict[str, Any]:
    given = {name: getattr(args, name) for name in ("inputs", "python", "tolerance", "seed", "timeout")}
    return {**given, "providers": args.provider, "progress": _progress}


def _print_comparison(comparison: Comparison) -> None:
    for line in repr(comparison).splitlines():
        _say(line)
    for name, text in comparison.inputs.items():
        _say(f"  input {name}: {text}")
    for run in comparison.runs:
        for output in run.outputs:
            figures = f"largest {short(output.largest)} at {list(output.place)}, mean {short(output.mean)}"
            nans = f", NaNs {output.nans_before} before and {output.nans_after} after"
            nans *= bool(output.nans_before or output.nans_after)
            least = f"passes at {short(output.share)}" if math.isfinite(output.share) else "no tolerance passes"
            _say(f"  output {output.name} on {label(run.provider)}: {figures}{nans}; {least}")


def _progress(message: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{message}…", end="\r", file=sys.stderr, flush=True)


def _say(text: str, *, error: bool = False) -> None:
    """Names from a model must not steer the terminal, nor fail in its encoding."""
    stream = sys.stderr if error else sys.stdout
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print("\x1b[K" * stream.isatty() + text.encode(encoding, "replace").decode(encoding), file=stream)
