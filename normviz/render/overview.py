"""What a model takes, gives and is made of: as a record, as lines for a terminal, and as HTML."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup

from normviz.render.markup import collapsed, join, tag
from normviz.render.numbers import counted, in_bytes, in_millions
from normviz.render.words import short_name

NormSort = Literal["chain", "look-alike", "native", "vendor", "frozen", "weight"]

_SORTS: dict[NormSort, str] = {
    "chain": "as a chain",
    "look-alike": "a look-alike",
    "native": "native",
    "vendor": "a vendor's op",
    "frozen": "frozen as Mul and Add",
    "weight": "of a constant",
}
_MAX_OPS, _MAX_ENDS, _MAX_IN_A_LINE, _LONGEST_BAR = 8, 6, 4, 48

Row = tuple[object, object]


@dataclass(frozen=True)
class InputOrOutput:
    """The name, type and shape of one of the model's inputs or outputs."""

    name: str
    type: str
    shape: list[int | str] | None
    """The size of each axis, with a dynamic size as text. None if even the rank is unknown."""


@dataclass(frozen=True)
class ListedNorm:
    """One norm in the overview of a model, whether or not it can be folded."""

    kind: str
    """An op's name, such as "GroupNormalization" or "SkipLayerNormalization", or "WeightNorm"."""
    sort: NormSort
    nodes: list[str]
    match: str | None
    """The id of the norm's match, or None if it has no match under the present target."""


@dataclass(frozen=True, repr=False)
class OverviewData:
    """The overview of a model: its inputs, outputs, ops, weights and norms."""

    name: str
    producer: str
    opsets: dict[str, int]
    """The opset version of each domain in use. The standard domain is ""."""
    inputs: list[InputOrOutput]
    outputs: list[InputOrOutput]
    ops: dict[str, int]
    """The number of nodes of each op, the most frequent first. A function's nodes count once for each call."""
    parameters: int
    """The total number of elements in all stored tensors."""
    weight_bytes: int
    norms: list[ListedNorm]
    """The model's norms, in graph order."""


def norm_label(kind: str, sort: NormSort) -> str:
    return f"{short_name(kind)}, {_SORTS[sort]}"


def norm_counts(facts: OverviewData) -> dict[str, int]:
    return Counter(norm_label(norm.kind, norm.sort) for norm in facts.norms)


def lines(facts: OverviewData) -> Iterator[str]:
    for title, ends in (("Inputs", facts.inputs), ("Outputs", facts.outputs)):
        yield f"{title}: {_in_a_line([f'{end.name} {_type(end)}' for end in ends], '; ')}"
    yield f"Ops: {_in_a_line([f'{count:,} {op}' for op, count in _ops(facts).items()], ', ', _MAX_OPS)}"
    yield f"Weights: {_weights(facts)} · {_producer(facts)}"
    yield f"Norms: {'; '.join(f'{count:,} {what}' for what, count in norm_counts(facts).items()) or 'none'}"


def html(
    facts: OverviewData, of_norms: Sequence[Row] = (), of_float16: Sequence[Row] = (), link: Callable[[str], str] = str
) -> Markup:
    """The overview of a model as HTML.

    `of_norms` and `of_float16` are further rows, with measured results, for the sections "Norms" and "Float16". `link`
    is given the label of each sort of norm, and returns what to show for it.
    """
    norms: list[Row] = [(link(what), f"{count:,}") for what, count in norm_counts(facts).items()] or [("None", "")]
    most = max(_ops(facts).values(), default=1)
    sections = {
        "Norms": _rows([*norms, *of_norms]),
        "Float16": _rows(of_float16) if of_float16 else "",
        "Inputs": _rows([(end.name, _type(end)) for end in facts.inputs] or [("None", "")], _MAX_ENDS),
        "Outputs": _rows([(end.name, _type(end)) for end in facts.outputs], _MAX_ENDS),
        "Ops": _rows([(_with_bar(op, count / most), f"{count:,}") for op, count in _ops(facts).items()], _MAX_OPS),
        "File": _rows([("Weights", _weights(facts)), ("Producer", _producer(facts))]),
    }
    parts = (tag("section", tag("h4", title), content) for title, content in sections.items() if content)
    return tag("div", *parts, class_="nv-overview")


def _ops(facts: OverviewData) -> Mapping[str, int]:
    return {op: count for op, count in facts.ops.items() if op != "Constant"}


def _type(end: InputOrOutput) -> str:
    return end.type if end.shape is None else f"{end.type} {'×'.join(map(_size, end.shape)) or 'scalar'}"


def _size(size: int | str) -> str:
    return f"({size})" if "·" in str(size) and not str(size).startswith("(") else str(size)


def _weights(facts: OverviewData) -> str:
    return f"{in_millions(facts.parameters)} in {in_bytes(facts.weight_bytes)}" if facts.parameters else "none"


def _producer(facts: OverviewData) -> str:
    opsets = (f"{domain or 'opset'} {version}" for domain, version in facts.opsets.items())
    return ", ".join([facts.producer or "unknown producer", *opsets])


def _in_a_line(items: Sequence[str], separator: str, most: int = _MAX_IN_A_LINE) -> str:
    return separator.join([*items[:most], *([f"and {len(items) - most:,} more"] if items[most:] else [])]) or "none"


def _with_bar(op: str, share: float) -> Markup:
    width = round(max(_LONGEST_BAR * share, 2))
    return join([tag("span", class_="nv-share", style=f"width: {width}px; margin-left: {_LONGEST_BAR - width}px"), op])


def _rows(rows: Sequence[Row], most: int | None = None) -> Markup:
    def written(some: Sequence[Row]) -> Markup:
        return join(tag("div", tag("span", term), tag("span", value), class_="nv-fact") for term, value in some)

    rest = rows[most:] if most and rows[most + 1 :] else ()
    more = collapsed(counted(len(rest), "other"), written(rest))
    return join([written(rows[: len(rows) - len(rest)]), more if rest else ""])
