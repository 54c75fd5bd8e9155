"""Actions for the settings in the inspector's header: the target, where to run, and on which inputs."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from normviz.errors import NormvizError
from normviz.files.paths import user_path
from normviz.graph.inference import ShapeOverrides
from normviz.measure.inputs.given import named_arrays, read_inputs
from normviz.measure.inputs.sizes import Sizes
from normviz.measure.options import Inputs, listed
from normviz.providers import catalogue
from normviz.render.numbers import shape_text
from normviz.review.typed import parse_dim, parse_shape
from normviz.targets import target_named
from normviz.ui.actions.request import Request, typed_path
from normviz.ui.document import Document

T = TypeVar("T")


def do_retarget(request: Request, target: str) -> None:
    plan = request.review.snapshot().plan
    chosen = target_named(target)
    request.controller.adopt(plan.with_settings(chosen, request.document.max_opset_for(chosen), plan.rewriter.shapes))


def do_limit_opset(request: Request, opset: int) -> None:
    plan = request.review.snapshot().plan
    request.controller.adopt(plan.with_settings(plan.target, opset, plan.rewriter.shapes))


def do_providers(request: Request) -> dict[str, Any]:
    chosen = request.document.provider_names(request.snapshot)
    known = list(dict.fromkeys([*map(catalogue.label, catalogue.KNOWN), *chosen]))
    return {"known": known, "chosen": chosen, "python": os.fspath(request.document.python or "")}


def do_set_providers(request: Request, chosen: list[str], python: str) -> None:
    document, python = request.document, typed_path(python)
    if python and not (shutil.which(python) or shutil.which(user_path(python))):
        raise NormvizError(f"{user_path(python)} is no program. Name the python in an environment's bin folder.")
    has_changed = (chosen, python) != (document.provider_names(request.snapshot), os.fspath(document.python or ""))
    document.python = python or None
    document.set_options(replace(document.options, providers=chosen or None))
    request.controller.tell_all(_start_afresh(request, "the providers have changed" if has_changed else None))


def do_inputs(request: Request) -> dict[str, Any]:
    """The present inputs, sizes, seed, tolerance and shapes, as text for the fields in which the user edits them."""
    options, main = request.document.options, request.snapshot.rewriter.main
    return {
        "fields": {
            "inputs": _inputs_text(request.document),
            "expected": _expected_text(request.document),
            "dims": ", ".join(f"{name}={size}" for name, size in (options.dims or {}).items()),
            "seed": str(options.seed),
            "tolerance": "" if options.tolerance is None else f"{options.tolerance:g}",
            "shapes": _shapes_text(request.snapshot.rewriter.shapes),
        },
        "folder": str(user_path("")),
        "declared": [f"{name}: {shape_text(main.fact(name).shape)}" for name in main.required],
    }


def do_set_inputs(
    request: Request, inputs: str, expected: str, dims: str, seed: str, tolerance: str, shapes: str
) -> None:
    """Apply the inputs, sizes, seed, tolerance and shapes that the user typed. Nothing changes unless all are valid."""
    document, review = request.document, request.review
    plan = review.snapshot().plan
    if shapes.strip() != _shapes_text(plan.rewriter.shapes):
        overrides = dict(parse_shape(line) for line in shapes.splitlines() if line.strip())
        plan = plan.with_settings(plan.target, plan.max_opset, overrides)
    given = _typed(inputs, _inputs_text(document), document.options.inputs)
    saved = _typed(expected, _expected_text(document), document.expected)
    options = replace(
        document.options,
        inputs=given,
        dims=dict(parse_dim(part) for part in dims.split(",") if part.strip()) or None,
        seed=_number(int, seed, "The seed must be a whole number") or 0,
        tolerance=_number(float, tolerance, "The tolerance must be a number such as 1e-4"),
    )
    if options.tolerance != document.options.tolerance and (options.tolerance or 0) >= 1:
        raise NormvizError(f"A tolerance of {tolerance} would pass even all zeros. Give a share such as 1e-4.")
    read_inputs(options.inputs, plan.rewriter.main)
    Sizes(plan.rewriter.main, options.dims or {})
    named_arrays(saved, "output", plan.rewriter.main.outputs)
    earlier, has_other_tensors, document.expected = document.conditions, saved is not document.expected, saved
    document.set_options(options)
    review.keep([*listed(options.inputs), *listed(saved)])
    cause = "the inputs have changed" if document.conditions != earlier or has_other_tensors else None
    request.controller.adopt(plan, _start_afresh(request, cause))


def _start_afresh(request: Request, cause: str | None) -> list[str]:
    """Let failed automatic measurements be tried again, and with a `cause`, cancel the running tasks.

    Returns a sentence for each cancelled task that the user was waiting for.
    """
    request.document.failures.clear()
    cancelled = request.controller.cancel_tasks(cause) if cause else []
    request.controller.refresh()
    return cancelled


def _inputs_text(document: Document) -> str:
    inputs = document.options.inputs
    if isinstance(inputs, str | os.PathLike):
        return os.fspath(inputs)
    return "" if inputs is None else f"({document.conditions.inputs})"


def _expected_text(document: Document) -> str:
    if isinstance(document.expected, str | os.PathLike):
        return os.fspath(document.expected)
    return "" if document.expected is None else "(given tensors)"


def _typed(text: str, shown: str, present: Inputs | None) -> Inputs | None:
    """The value of a field that takes a file: the typed path, or None if it is empty.

    If the text is still as it was `shown`, the `present` value is kept, since that may be arrays.
    """
    if text == shown:
        return present
    return user_path(typed_path(text)) if typed_path(text) else None


def _shapes_text(shapes: ShapeOverrides | None) -> str:
    return "\n".join(f"{name}={','.join(str(size or '?') for size in shape)}" for name, shape in (shapes or {}).items())


def _number(kind: Callable[[str], T], text: str, demand: str) -> T | None:
    try:
        return kind(text) if text.strip() else None
    except ValueError:
        raise NormvizError(f"{demand}, not '{text}'.") from None
