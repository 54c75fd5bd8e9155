"""Which inputs and outputs of two models correspond, and what they declare differently."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import onnx

from normviz.align.keys import paired_by
from normviz.align.side import Side
from normviz.graph.facts import type_name
from normviz.graph.index import Scope
from normviz.graph.listing import some_of
from normviz.graph.liveness import ScopedName


@dataclass(frozen=True)
class InterfaceChange:
    """One change in what a model declares. `before` or `after` is None if that model lacks the item."""

    what: Literal["input", "output", "order of inputs", "order of outputs", "weights that are inputs", "opset"]
    before: str | None
    after: str | None


class Ends(NamedTuple):
    """The inputs and outputs that correspond in two graphs, as pairs of their names in the first and the second."""

    inputs: list[tuple[str, str]]
    outputs: list[tuple[str, str]]


def paired_ends(a: Side, b: Side) -> Ends:
    """Pair the inputs and the outputs of two models: by name, or else by their use, their type and their order.

    As a side effect, this fills in `uses` and `values` of both sides.
    """
    outputs = _paired(a.main, a.main.outputs, b.main, b.main.outputs, [])
    for k, side in enumerate((a, b)):
        side.number_uses(side.main, [(pair[k], number) for number, pair in enumerate(outputs)])
    uses = {**a.uses, **b.uses}
    inputs = _paired(a.main, a.main.required, b.main, b.main.required, [uses.get])
    for k, side in enumerate((a, b)):
        unpaired: dict[str, Hashable] = {name: (k, name) for name in side.main.required}
        side.number_values(side.main, unpaired | {pair[k]: number for number, pair in enumerate(inputs)})
    return Ends(inputs, outputs)


def declared_changes(a: Side, b: Side, ends: Ends) -> Iterator[InterfaceChange]:
    yield from _of_ends("input", _inputs(a), _inputs(b), ends.inputs)
    yield from _of_ends("output", a.model.proto.graph.output, b.model.proto.graph.output, ends.outputs)
    if (old_weights := _overridable(a)) != (new_weights := _overridable(b)):
        gone, added = (some_of(sorted(each)) for each in (old_weights - new_weights, new_weights - old_weights))
        yield InterfaceChange("weights that are inputs", gone or None, added or None)
    old, new = _opsets(a), _opsets(b)
    for domain in sorted(old | new):
        if old.get(domain) != new.get(domain):
            yield InterfaceChange("opset", old.get(domain), new.get(domain))


def _inputs(side: Side) -> list[onnx.ValueInfoProto]:
    return [value for value in side.model.proto.graph.input if value.name not in side.main.initializers]


def _overridable(side: Side) -> set[str]:
    """The initializers that are inputs too, and that a caller can therefore override.

    Before IR version 4 every weight had to be an input, and none could be overridden.
    """
    return set(side.main.inputs).difference(side.main.required) if side.model.proto.ir_version >= 4 else set()


def _opsets(side: Side) -> dict[str, str]:
    return {domain: f"{domain} {version}".strip() for domain, version in side.main.opsets_of(side.labels).items()}


def _paired(
    a: Scope, firsts: list[str], b: Scope, seconds: list[str], further: Sequence[Callable[[ScopedName], Hashable]]
) -> list[tuple[str, str]]:
    def type_of(tensor: ScopedName) -> Hashable:
        fact = tensor[0].fact(tensor[1])
        return fact.dtype, tuple(size if isinstance(size, int) else None for size in fact.shape or ())

    left, right = dict.fromkeys((a, name) for name in firsts), dict.fromkeys((b, name) for name in seconds)
    pairs = {}
    for key in (lambda tensor: tensor[1], *further, type_of, lambda tensor: "in order"):
        for first, second in list(paired_by(left, right, key, in_order=True)):
            pairs[first[1]] = second[1]
            del left[first], right[second]
    return [(name, pairs[name]) for name in dict.fromkeys(firsts) if name in pairs]


def _of_ends(
    what: Literal["input", "output"],
    firsts: Sequence[onnx.ValueInfoProto],
    seconds: Sequence[onnx.ValueInfoProto],
    pairs: list[tuple[str, str]],
) -> Iterator[InterfaceChange]:
    old, new, partners = {each.name: each for each in firsts}, {each.name: each for each in seconds}, dict(pairs)
    ties = _ties([old[name] for name in partners]), _ties([new[name] for name in partners.values()])
    retied = {name for name, before, after in zip(partners, *ties, strict=True) if before != after and what == "input"}
    for name, value in old.items():
        other = new[partners[name]] if name in partners else None
        is_alike = (
            other and name == other.name and _type(value.type, is_named=False) == _type(other.type, is_named=False)
        )
        if not is_alike or name in retied:
            yield InterfaceChange(what, _text(value), _text(other) if other else None)
    kept = dict.fromkeys(partners.values())
    yield from (InterfaceChange(what, None, _text(value)) for name, value in new.items() if name not in kept)
    if list(kept) != (order := [name for name in new if name in kept]):
        texts = ", ".join(partners), ", ".join(order)
        yield InterfaceChange("order of inputs" if what == "input" else "order of outputs", *texts)


def _ties(values: Sequence[onnx.ValueInfoProto]) -> Iterator[list[tuple[int, int]]]:
    """For each axis of each value, the first (value, axis) that has the same name, and so should have the same size."""
    firsts: dict[object, tuple[int, int]] = {}
    for k, value in enumerate(values):
        dims = enumerate(value.type.tensor_type.shape.dim)
        yield [firsts.setdefault(dim.dim_param or (k, axis), (k, axis)) for axis, dim in dims]


def _text(value: onnx.ValueInfoProto) -> str:
    return f"'{value.name}' {_type(value.type, is_named=True)}"


def _type(declared: onnx.TypeProto, *, is_named: bool) -> str:
    """The declared type and shape as text. A dynamic axis shows its name if `is_named`, and otherwise "?"."""
    sort = declared.WhichOneof("value")
    if sort is None or sort == "opaque_type":
        return "no type"
    inner = getattr(declared, sort)
    if sort == "map_type":
        return f"map from {type_name(inner.key_type)} to {_type(inner.value_type, is_named=is_named)}"
    if sort in ("sequence_type", "optional_type"):
        return f"{sort.removesuffix('_type')} of {_type(inner.elem_type, is_named=is_named)}"
    sizes = (
        str(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else (is_named and dim.dim_param) or "?")
        for dim in inner.shape.dim
    )
    shape = f" [{', '.join(sizes)}]" if inner.HasField("shape") else ""
    return f"{'sparse ' if sort == 'sparse_tensor_type' else ''}{type_name(inner.elem_type)}{shape}"
