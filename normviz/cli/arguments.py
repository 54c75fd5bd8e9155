"""The argument parser, with each command and its flags."""

import argparse
import ast
from collections.abc import Callable
from importlib import metadata
from typing import Any

from normviz.cli import commands
from normviz.errors import NormvizError
from normviz.families.choice import ALL
from normviz.families.registry import FAMILIES, default_families, names_of
from normviz.measure.running.runtime import DEFAULT_TIMEOUT
from normviz.review.typed import parse_dim, parse_shape
from normviz.targets import DEFAULT_TARGET, TARGETS

_EXIT_STATUS = "Exit status: 0 done, 1 a check did not pass, 2 bad input or usage."


def parse(words: list[str]) -> argparse.Namespace:
    """Parse a command line. In the result, `run` is the command's function and `rest` the arguments for JupyterLab."""
    own = len(words)
    if words[:1] == ["lab"]:  # What follows the model is JupyterLab's, whose flags take values that look like models.
        second = words[1] if len(words) > 1 else "--"
        own = 2 if second in ("-h", "--help") or not second.startswith("-") else 1
    args = _parser().parse_args(words[:own])
    args.rest = words[own:]
    return args


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="normviz",
        description="Inspect and fold the norms of ONNX models, and review other rewrites.",
        epilog=_EXIT_STATUS,
    )
    parser.add_argument("--version", action="version", version=f"normviz {metadata.version('normviz')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[argparse.Namespace], int], text: str) -> argparse.ArgumentParser:
        sub = subparsers.add_parser(name, help=text, description=text)
        sub.set_defaults(run=run)
        return sub

    lab = command("lab", commands.lab, "open JupyterLab on the inspector; further flags go to JupyterLab")
    lab.add_argument("model", nargs="?", help="a bundled model if left out")
    scan = command("scan", commands.scan, "list the matches with their forms, and why look-alikes do not fold")
    fold = command("fold", commands.fold, "apply folds, convert to float16 if asked, and save the model")
    compare = command("compare", commands.compare, "compare the outputs and times of two models")
    report = command("report", commands.report, "write the review as one offline HTML page")
    audit = command("audit", commands.audit, "find what overflows or gives NaN in float16, and what fixes it")
    diff = command("diff", commands.diff, "list what has changed between two models; exit status 0 if nothing has")
    check = command("check", commands.check, "run one model in several ways, and find the node where a run goes wrong")
    extract = command(
        "extract", commands.extract, "write a part of a model with its inputs and outputs, for a bug report"
    )
    _add_sources([compare, diff], [scan, fold, report, audit, check, extract])
    extract.add_argument(
        "what", help=f"a match, a module, a node, or '{commands.ORIGIN}' for what 'normviz check' finds"
    )
    extract.add_argument(
        "-o", "--output", required=True, metavar="FOLDER", help="the folder to write, which must be new or empty"
    )
    for sub in (check, extract):
        text = "tensors to hold the model against, by tensor name or module path; repeats, as --inputs does"
        sub.add_argument("--expected", action="append", metavar="FILE", help=text)
    _add_choosing(fold)
    _add_choosing(report)
    for sub in (scan, compare, audit, diff, check):
        sub.add_argument("--json", action="store_true", help="print JSON")
    fold.add_argument("--verify", action="store_true", help="compare outputs first, and write nothing unless they pass")
    fold.add_argument("--recommend", metavar="PROVIDER", help="measure there, and take each match's best form or none")
    report.add_argument("--no-measure", action="store_true", help="pictures and decisions only")
    diff.add_argument("--measure", action="store_true", help="run both, and rank the regions by their own harm")
    for sub in (audit, diff, check):
        sub.add_argument("-o", "--output", metavar="OUT.html", help="also write one offline page")
    for sub in (fold, compare, report, audit, diff, check, extract):
        _add_measuring(sub.add_argument_group("measuring"), compares=sub is not audit)
    for sub in (fold, compare, report):
        text = "let --recommend go by accuracy alone" if sub is fold else "compare outputs only, without timing"
        sub.add_argument("--no-speed", action="store_true", help=text)
    return parser


def _add_sources(of_two: list[argparse.ArgumentParser], of_one: list[argparse.ArgumentParser]) -> None:
    for sub in of_two:
        sub.add_argument("before")
        sub.add_argument("after")
    for sub in of_one:
        _add_opening(sub)


def _add_opening(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("model")
    sub.add_argument(
        "--target",
        choices=list(TARGETS),
        help=f"where the model is to run, which decides the forms (default: {DEFAULT_TARGET})",
    )
    sub.add_argument(
        "--max-opset", type=int, metavar="N", help="never raise the opset past N; --target portable lowers it to N"
    )
    sub.add_argument(
        "--shape",
        type=_as_argument(parse_shape),
        action="append",
        metavar="NAME=1,3,H,W",
        help="override a shape; repeats",
    )
    sub.add_argument(
        "--families",
        action="append",
        metavar="NAME,NAME",
        help=f"what to look for: {', '.join(FAMILIES)} or {ALL} (default: {ALL} for scan and extract, otherwise "
        f"{', '.join(names_of(default_families()))})",
    )
    sub.add_argument("--rules", action="append", metavar="FILE.py", help="run it, and use its rules; repeats")
    sub.add_argument(
        "--changes",
        metavar="SECOND.onnx",
        help="review this model's changes too; fold takes those within the tolerance",
    )
    sub.add_argument("--decisions", metavar="FILE", help="use the decisions and settings of this file")


def _add_choosing(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("-o", "--output", required=True, metavar="OUT")
    sub.add_argument(
        "--precision",
        metavar="TYPE",
        help="float16: convert the model, repair what would break, and check it; float16-io: inputs and outputs too",
    )
    sub.add_argument("--only", action="append", metavar="PATTERN", help="ids or kinds to fold, with * and ?; repeats")
    sub.add_argument("--skip", action="append", metavar="PATTERN", help="ids or kinds to leave; repeats")
    sub.add_argument(
        "--form",
        type=_form,
        action="append",
        metavar="PATTERN=NAME",
        help="the form for these ids or kinds; repeats",
    )


def _add_measuring(group: Any, *, compares: bool) -> None:
    group.add_argument(
        "--inputs",
        action="append",
        metavar="FILE",
        help="your own: .npz, .npy, safetensors or a test_data_set folder; repeats, for samples",
    )
    group.add_argument(
        "--value",
        type=_value,
        action="append",
        metavar="NAME=1.0",
        help="one value for all of an input, in place of a file's; repeats",
    )
    group.add_argument(
        "--dim",
        type=_as_argument(parse_dim),
        action="append",
        metavar="NAME=N",
        help="the size of a named axis, as in past=128; repeats",
    )
    group.add_argument("--seed", type=int, default=0, metavar="N", help="for random inputs")
    if compares:
        group.add_argument(
            "--provider",
            action="append",
            metavar="NAME",
            help="cpu, gpu, cuda, tensorrt, webgpu, openvino, coreml, qnn; repeats",
        )
        group.add_argument(
            "--tolerance", type=float, metavar="SHARE", help="of an output's peak (default: by precision)"
        )
    group.add_argument("--python", metavar="PATH", help="the Python whose ONNX Runtime to use, and so its GPU")
    group.add_argument("--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS")


def _value(text: str) -> tuple[str, object]:
    name, _, value = text.rpartition("=")
    try:
        parsed = {"true": True, "false": False}.get(value.strip().lower())
        if name:
            return name, ast.literal_eval(value.strip()) if parsed is None else parsed
    except (SyntaxError, ValueError):
        pass
    raise argparse.ArgumentTypeError(f"'{text}' is not a name and a value, such as speed=1.0, on=true or scales=0.6,1")


def _as_argument(parse_text: Callable[[str], object]) -> Callable[[str], object]:
    def parse_argument(text: str) -> object:
        try:
            return parse_text(text)
        except NormvizError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse_argument


def _form(text: str) -> tuple[str, str]:
    pattern, _, name = text.rpartition("=")
    if not pattern or not name:
        raise argparse.ArgumentTypeError(
            f"'{text}' is not a pattern and a form, such as GroupNorm=layer-norm or '*=native'"
        )
    return pattern, name
