"""The symbols of a merge's constants, and the formulas of its new weight and its new bias in those."""

from collections import Counter
from collections.abc import Iterable

from normviz.families.weights.merge import Merge
from normviz.families.weights.scaling import Operation, Scaling
from normviz.render.numbers import subscript


class Formulas:
    """The formulas of one merge as text, for pictures and lessons.

    The layer's weight is W and its bias b, also where that is a separate Add. A repeated letter gets subscripts.
    """

    def __init__(self, merge: Merge) -> None:
        self._merge = merge
        letters = ["b" if each is merge.separate_bias else each.letter for each in merge.operations]
        totals, seen = Counter(letters), Counter[str]()
        self.symbols: dict[tuple[object, int], str] = {}
        """The symbol of each operation's constant, by the node and the position at which that reads it."""
        for operation, letter in zip(merge.operations, letters, strict=True):
            seen[letter] += 1
            number = subscript(seen[letter]) if totals[letter] > 1 else ""
            self.symbols[operation.node, operation.position] = letter + number

    def symbol(self, operation: Operation) -> str:
        return self.symbols[operation.node, operation.position]

    def applied(self, side: Scaling, start: str) -> str:
        """The formula of a scaling's result for the input `start`, such as "(z − μ)·γ/σ + β". An empty `start` is 0."""
        return self._through(start, side.operations)

    def scaled(self, side: Scaling, start: str) -> str:
        """The formula of a scaling without its shifts, such as "W·γ/σ"."""
        return self._through(start, (each for each in side.operations if each.scales))

    @property
    def weight(self) -> str:
        return self.scaled(self._merge.after, self.scaled(self._merge.before, "W"))

    @property
    def bias(self) -> str:
        shift = self.applied(self._merge.before, "")
        terms = filter(None, (self.old_bias, shift and self.product("W", _factor(shift))))
        return self.applied(self._merge.after, " + ".join(terms))

    @property
    def old_bias(self) -> str:
        """The layer's own bias, with the attribute beta of a Gemm unless that is 1. It is empty if there is none."""
        layer = self._merge.layer
        return "" if layer.bias is None else "b" if layer.node.attribute("beta", 1.0) == 1 else "beta·b"

    def product(self, weight: str, data: str) -> str:
        """The product that the layer takes, with the attribute alpha of a Gemm unless that is 1."""
        return f"{'' if self._merge.layer.gain == 1 else 'alpha·'}{weight}·{data}"

    def _through(self, text: str, operations: Iterable[Operation]) -> str:
        for operation in operations:
            sign, symbol = operation.sign, self.symbol(operation)
            if operation.scales:
                text = text and f"{f'({text})' if _is_sum(text) else text}{sign}{symbol}"
            else:
                text = f"{text} {sign} {symbol}" if text else f"{sign}{symbol}".removeprefix("+")
        return text


def _is_sum(text: str) -> bool:
    """Whether a formula has a space outside all brackets, as only the signs of a sum do."""
    return any(letter == " " and text.count("(", 0, k) == text.count(")", 0, k) for k, letter in enumerate(text))


def _factor(text: str) -> str:
    return f"({text})" if _is_sum(text) or text.startswith("−") else text
