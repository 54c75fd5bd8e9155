"""The formulas of a lesson. One tree gives both the text that is shown and the numbers beside it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from normviz.graph.facts import Fact
from normviz.graph.index import Node
from normviz.graph.sizes import Shape
from normviz.render.lesson.roles import Role

REDUCTIONS = {"mean", "sum", "largest"}
GATHERING = {*REDUCTIONS, "window"}
"""The functions that combine several elements of one operand."""
MOVES = {"reshape", "transpose", "expand", "along"}

_SUM, _PRODUCT, _PREFIX, _POWER, _ATOM = range(5)
_INFIX = {"+": _SUM, "−": _SUM, "·": _PRODUCT, "/": _PRODUCT}
_PREFIXES = {"negative": "−", "sqrt": "√"}
_SUPERSCRIPTS = {2.0: "²", 3.0: "³", 4.0: "⁴"}


@dataclass(frozen=True, eq=False)
class Operand:
    """A weight, an attribute, or any other tensor that does not come from the chain's input."""

    symbol: str
    role: Role
    fact: Fact
    tensor: str = ""
    """The name of the tensor in the model. It is empty for an attribute."""


@dataclass(frozen=True, eq=False)
class Count(Operand):
    """The operand that turns a sum into a mean: how many elements of `terms` are added into each element of `total`.

    The model's tensor may hold the reciprocal of that count.
    """

    terms: "Step | None" = None
    total: "Step | None" = None
    is_reciprocal: bool = False


@dataclass(frozen=True, eq=False)
class Call:
    """A function applied to operands: an inner node of a formula's tree."""

    function: str
    operands: tuple["Expression", ...]
    axes: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()
    """For a `pad`, the numbers of zeros before and after. For a `window`, its width."""
    shape: Shape | None = None
    """For a reshape, `expand` or `along`, the shape that the result has in the model."""


@dataclass(frozen=True, eq=False)
class Step:
    """A named result with its formula. A node is one step, unless the family's lesson splits it into several."""

    symbol: str
    formula: "Expression | None"
    """The formula that computes the step, or None for the input."""
    shape: Shape | None
    sentence: str = ""
    title: str = ""
    node: Node | None = None
    tensor: str = ""
    """The name of the result in the model. It is empty for an intermediate result inside a node."""

    @property
    def sources(self) -> list["Step"]:
        return [part for part in dict.fromkeys(parts(self.formula)) if isinstance(part, Step)]

    @property
    def operands(self) -> list[Operand]:
        return [part for part in dict.fromkeys(parts(self.formula)) if isinstance(part, Operand)]

    @property
    def calls(self) -> list[Call]:
        return [part for part in parts(self.formula) if isinstance(part, Call)]

    def lineage(self) -> Iterator["Step"]:
        """Yield this step and its ancestors, back to the input or to the nearest step that combines several."""
        yield self
        if len(self.sources) == 1:
            yield from self.sources[0].lineage()


Expression = Step | Operand | Call | float


def call(function: str, *operands: Expression) -> Call:
    return Call(function, operands)


def parts(expression: Expression | None) -> Iterator[Expression]:
    """Yield every part of an expression, each call after its operands. Earlier steps are not expanded."""
    if isinstance(expression, Call):
        for operand in expression.operands:
            yield from parts(operand)
    if expression is not None:
        yield expression


def axes_text(axes: tuple[int, ...]) -> str:
    return f"{'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}"


def written(expression: Expression, instead: Callable[[Expression], str | None] = lambda _: None) -> str:
    """Write an expression as text, with no more brackets than it needs.

    `instead` may give other text for any part, such as its value.
    """
    return _FormulaWriter(instead).within(expression, _SUM)


@dataclass(frozen=True)
class _FormulaWriter:
    instead: Callable[[Expression], str | None]

    def within(self, expression: Expression, precedence: int) -> str:
        text, own = self._text(expression)
        return text if own >= precedence else f"({text})"

    def _text(self, expression: Expression) -> tuple[str, int]:
        if (text := self.instead(expression)) is None:
            if isinstance(expression, Call):
                return self._call(expression)
            text = f"{expression:g}".replace("-", "−") if isinstance(expression, float) else expression.symbol
        return text, _SUM if text.startswith("−") else _POWER if "²" in text else _ATOM

    def _call(self, made: Call) -> tuple[str, int]:
        first, *rest = made.operands
        if (precedence := _INFIX.get(made.function)) is not None:
            terms = self.within(first, precedence), *(self.within(each, precedence + 1) for each in rest)
            return f" {made.function} ".join(terms), precedence
        if sign := _PREFIXES.get(made.function):
            return sign + self.within(first, _ATOM), _PREFIX
        if made.function == "power":
            raised = _SUPERSCRIPTS.get(rest[0]) if isinstance(rest[0], float) else None
            return self.within(first, _ATOM) + (raised or f"^{self.within(rest[0], _ATOM)}"), _POWER
        if made.function == "along":
            return f"{self.within(first, _POWER)}[{axes_text(made.axes)}]", _ATOM
        arguments = [*(self.within(each, _SUM) for each in made.operands), *map(str, made.numbers)]
        return f"{made.function}({', '.join([*arguments, axes_text(made.axes)] if made.axes else arguments)})", _ATOM
