"""The argument parser, with each command and its flags."""

import argparse
import ast
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from normviz import examples
from normviz.cli import commands
from normviz.errors import NormvizError
from normviz.families.choice import ALL
from normviz.families.registry import FAMILIES, default_families, names_of
from normviz.measure.options import TOLERANCES
from normviz.measure.running.runtime import DEFAULT_TIMEOUT
from normviz.providers.catalogue import KNOWN
from normviz.render.numbers import short
from normviz.review.typed import parse_dim, parse_shape
from normviz.targets import DEFAULT_TARGET, TARGETS

Parser = argparse.ArgumentParser

_EXIT_STATUS = "Exit status: 0 done, 1 a check did not pass, 2 bad input or usage."


def parse(words: list[str]) -> argparse.Namespace:
    """Parse a command line.

    In the result, `run` is the command's function, `words` the whole line, and `rest` what goes to JupyterLab.
    """
    own = len(words)
    if words[:1] == ["lab"]:  # What follows the model is JupyterLab's, whose flags take values that look like models.
        second = words[1] if len(words) > 1 else "--"
        own = 2 if second in ("-h", "--help") or not second.startswith("-") else 1
    args = _parser().parse_args(words[:own])
    args.words, args.rest = words, words[own:]
    return args


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="normviz",
        description="Fold, convert, compare and check ONNX models. In place of a file, example:NAME is a bundled one.",
        epilog=f"The examples are {', '.join(examples.EXAMPLES)}. {_EXIT_STATUS}",
    )
    parser.add_argument("--version", action="version", version=f"normviz {metadata.version('normviz')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (run, add_arguments, text) in _COMMANDS.items():
        sub = subparsers.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.", epilog=_EXIT_STATUS)
        sub.set_defaults(run=run)
        add_arguments(sub)
    return parser


def _of_lab(sub: Parser) -> None:
    sub.add_argument("model", nargs="?", type=_file, help="an ONNX file (default: the quick-start notebook)")


def _of_scan(sub: Parser) -> None:
    _add_model(sub)
    _add_json(sub)


def _of_fold(sub: Parser) -> None:
    _add_model(sub)
    sub.add_argument("-o", "--output", required=True, metavar="OUT.onnx", help="the model to write")
    sub.add_argument("--verify", action="store_true", help="compare the outputs, and write nothing unless they agree")
    sub.add_argument("--runtimes", action="store_true", help="list the runtime versions that the new model needs")
    choosing = _add_choosing(sub)
    choosing.add_argument(
        "--recommend",
        metavar="PROVIDER",
        help="measure every form on this provider, and use the best or keep the chain",
    )
    choosing.add_argument("--no-speed", action="store_true", help="let --recommend go by accuracy alone")
    _add_measuring(sub)


def _of_report(sub: Parser) -> None:
    _add_model(sub)
    sub.add_argument("-o", "--output", required=True, metavar="OUT.html", help="the page to write")
    sub.add_argument("--no-measure", action="store_true", help="write the pictures and decisions, and run nothing")
    _add_no_speed(sub)
    _add_choosing(sub)
    _add_measuring(sub)


def _of_compare(sub: Parser) -> None:
    _add_two_models(sub)
    _add_no_speed(sub)
    _add_json(sub)
    _add_measuring(sub)


def _of_diff(sub: Parser) -> None:
    _add_two_models(sub)
    sub.add_argument(
        "--measure", action="store_true", help="run both models, and rank the changes by the error of each alone"
    )
    _add_page(sub)
    _add_json(sub)
    _add_measuring(sub)
    sub.epilog = "Exit status: 0 nothing has changed, 1 something has, whatever --measure finds, 2 bad input or usage."


def _of_audit(sub: Parser) -> None:
    _add_model(sub)
    _add_page(sub)
    _add_json(sub)
    _add_measuring(sub, compares=False)


def _of_check(sub: Parser) -> None:
    _add_model(sub)
    _add_expected(sub)
    _add_page(sub)
    _add_json(sub)
    _add_measuring(sub)


def _of_extract(sub: Parser) -> None:
    _add_model(sub)
    sub.add_argument("what", help=f"a match, a module, a node, or '{commands.ORIGIN}' for what 'normviz check' finds")
    sub.add_argument("-o", "--output", required=True, metavar="FOLDER", help="a new or empty folder to write")
    _add_expected(sub)
    _add_measuring(sub)


_COMMANDS = {
    "lab": (commands.lab, _of_lab, "open the inspector in JupyterLab, which gets any further flags"),
    "scan": (commands.scan, _of_scan, "list the chains that can be folded, and say why look-alikes cannot"),
    "fold": (commands.fold, _of_fold, "fold the chains, convert to float16 or take changes if asked, and save"),
    "compare": (commands.compare, _of_compare, "compare the outputs and the speed of two models"),
    "diff": (commands.diff, _of_diff, "list the changes between two models, and find the harmful ones"),
    "check": (commands.check, _of_check, "find the node at which a provider or an export goes wrong"),
    "audit": (commands.audit, _of_audit, "find what overflows or gives NaN in float16, and what fixes it"),
    "extract": (commands.extract, _of_extract, "write a part of a model with its inputs and outputs, for a bug report"),
    "report": (commands.report, _of_report, "write the folds, with pictures and figures, as one offline HTML page"),
}


def _add_two_models(sub: Parser) -> None:
    sub.add_argument("before", type=_file, help="the original model")
    sub.add_argument("after", type=_file, help="the changed model")


def _add_json(sub: Parser) -> None:
    sub.add_argument("--json", action="store_true", help="print the result as JSON")


def _add_page(sub: Parser) -> None:
    sub.add_argument("-o", "--output", metavar="OUT.html", help="also write the result as one offline page")


def _add_no_speed(sub: Parser) -> None:
    sub.add_argument("--no-speed", action="store_true", help="compare the outputs only, without timing")


def _add_expected(sub: Parser) -> None:
    text = "saved tensors to compare with, such as PyTorch's, named by tensor or by module path"
    _add_repeatable(sub, "--expected", "FILE", text, _file)


def _add_repeatable(group: Any, flag: str, metavar: str, text: str, parse_text: Callable[[str], object] = str) -> None:
    group.add_argument(
        flag, type=_as_argument(parse_text), action="append", metavar=metavar, help=f"{text} (repeatable)"
    )


def _add_model(sub: Parser) -> None:
    sub.add_argument("model", type=_file, help="an ONNX file, or a bundled one such as example:vae")
    group = sub.add_argument_group("which folds are offered")
    group.add_argument(
        "--target",
        choices=list(TARGETS),
        help=f"where the model is to run, which decides each chain's default form (default: {DEFAULT_TARGET})",
    )
    group.add_argument(
        "--max-opset", type=int, metavar="N", help="never raise the opset past N; --target portable lowers it to N"
    )
    group.add_argument(
        "--families",
        action="append",
        metavar="NAME,NAME",
        help=f"what to look for: {', '.join(FAMILIES)} or {ALL} (default: {ALL} for scan and extract, otherwise "
        f"{', '.join(names_of(default_families()))})",
    )
    _add_repeatable(group, "--shape", "NAME=1,3,H,W", "declare a tensor's shape, where a fold needs it", parse_shape)
    _add_repeatable(group, "--rules", "FILE.py", "run this Python file, and look for the normviz.Rule objects in it")
    group.add_argument(
        "--changes",
        type=_file,
        metavar="SECOND.onnx",
        help="a quantized or optimized copy of the model; fold accepts as many of its changes as fit the tolerance",
    )
    group.add_argument("--decisions", metavar="FILE", help="apply the decisions and settings that were saved in FILE")


def _add_choosing(sub: Parser) -> Any:
    group = sub.add_argument_group("which folds are made")
    group.add_argument(
        "--precision",
        metavar="TYPE",
        help="float16: convert the model, repair what would break, and check it; float16-io: inputs and outputs too",
    )
    _add_repeatable(group, "--only", "PATTERN", "fold only the matches with this id or kind; * and ? are wildcards")
    _add_repeatable(group, "--skip", "PATTERN", "do not fold the matches with this id or kind")
    text = "write these matches in this form, as in GroupNorm=layer-norm; 'normviz scan' lists the forms"
    _add_repeatable(group, "--form", "PATTERN=NAME", text, _form)
    return group


def _add_measuring(sub: Parser, *, compares: bool = True) -> None:
    group = sub.add_argument_group("how the model is run")
    text = "real inputs, in place of generated ones: an .npz, .npy or safetensors file, or a test_data_set folder"
    _add_repeatable(group, "--inputs", "FILE", text, _file)
    _add_repeatable(group, "--value", "NAME=1.0", "fill an input with this value, whatever --inputs has", _value)
    _add_repeatable(group, "--dim", "NAME=N", "the size of a named axis in generated inputs, as in past=128", parse_dim)
    group.add_argument("--seed", type=int, default=0, metavar="N", help="the seed of the generated inputs")
    if compares:
        names = ", ".join(each.label.lower() for each in KNOWN.values())
        _add_repeatable(group, "--provider", "NAME", f"the execution provider to run on: {names}, or gpu for any GPU")
        group.add_argument(
            "--tolerance",
            type=float,
            metavar="SHARE",
            help="the largest error that passes, as a share of an output's largest magnitude (default: "
            f"{', '.join(f'{short(TOLERANCES[name])} for {name}' for name in ('float32', 'float16', 'quantized'))})",
        )
    group.add_argument(
        "--python",
        metavar="PATH",
        help="the Python whose ONNX Runtime runs the model, such as one with onnxruntime-gpu",
    )
    group.add_argument(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help=f"give up if a measurement takes longer (default: {DEFAULT_TIMEOUT:g})",
    )


def _file(text: str) -> str:
    """The path that the user has given, or for "example:NAME" that of a bundled file."""
    name = text.removeprefix("example:")
    if name == text:
        return text
    try:
        path = examples.example(Path(name).stem).with_suffix(Path(name).suffix or ".onnx")
    except NormvizError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return str(path)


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
