"""Whether two models take and give the same things, before either is run."""

from collections.abc import Iterator
from typing import NoReturn

import onnx

from normviz.errors import NormvizError
from normviz.graph.facts import FLOATS, type_name
from normviz.graph.index import Scope
from normviz.graph.sizes import cannot_be_equal, describe


def require_same_names(first: Scope, second: Scope, *, allows_more_outputs: bool) -> None:
    outputs = [name for name in second.outputs if name in first.outputs or not allows_more_outputs]
    if set(first.required) != set(second.required):
        _refuse("inputs", first.required, second.required)
    if set(first.outputs) != set(outputs):
        _refuse("outputs", first.outputs, second.outputs)


def _refuse(what: str, first: list[str], second: list[str]) -> NoReturn:
    raise NormvizError(
        f"The models have different {what}, {sorted(first)} and {sorted(second)}, so they cannot be compared."
    )


def is_conversion(first: Scope, second: Scope) -> bool:
    """Whether the second model is the first in another float type, judging by its float inputs, or else its outputs."""
    floats = [name for name in first.required if first.fact(name).dtype in FLOATS]
    names = floats or first.outputs
    return any(_are_other_floats(first.fact(name).dtype, second.fact(name).dtype) for name in names)


def narrowed_inputs(first: Scope, second: Scope) -> Iterator[tuple[str, str, str]]:
    """Yield each input for which the second model fixes a size that the first leaves open, with both shapes."""
    for name in first.required:
        old, new = first.fact(name).shape or (), second.fact(name).shape or ()
        if any(isinstance(b, int) and not isinstance(a, int) for a, b in zip(old, new, strict=False)):
            yield name, describe(old), describe(new)


def mismatches(first: Scope, second: Scope) -> dict[str, str]:
    """For each output whose type or declared shape has changed, a phrase that says how."""
    found, may_convert = {}, is_conversion(first, second)
    for name in first.outputs:
        old, new = first.fact(name).dtype, second.fact(name).dtype
        if old and new and old != new and not (may_convert and _are_other_floats(old, new)):
            found[name] = f"is of {type_name(new)}, not {type_name(old)}"
        elif cannot_be_equal(*(shapes := [_declared_shape(scope, name) for scope in (first, second)])):
            found[name] = f"is declared as {shapes[1]}, not {shapes[0]}".replace("None", "?")
    return found


def _are_other_floats(old: int, new: int) -> bool:
    return old != new and old in FLOATS and new in FLOATS


def _declared_shape(main: Scope, name: str) -> list[int | None] | None:
    declared: onnx.TypeProto.Tensor = main.declarations[name].type.tensor_type
    return [dim.dim_value if dim.dim_value > 0 else None for dim in declared.shape.dim] or None
