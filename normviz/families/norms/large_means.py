"""Whether a mean that is large beside the spread can reach a norm, and from where.

A kernel that takes the variance in one pass, as mean(x²) − mean(x)², loses it to rounding there. One pass over the
graph follows the *sources* of such a mean, which are the inputs and the large constants, from tensor to tensor:

- Most ops hand on the sources of their operands.
- A norm that subtracts the mean ends them.
- A Conv or a dense layer gives each channel a mean of its own, so that the channels of a group spread out. It ends a
  source too, unless its weights add up to nearly the same for all the channels of a group.

A constant counts by the values that it adds to the channels, since a group of channels with unlike biases has a spread.
`spreads.py` says how little the values around such a mean may vary.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto

from normviz.families.norms.meaning import DEFAULT_EPSILON, Kind
from normviz.families.norms.norm import Norm
from normviz.families.norms.spreads import LAYERS, Spreads, weights_by_channel
from normviz.files.weights import Array
from normviz.graph.facts import FLOATS, MAX_CONSTANT
from normviz.graph.index import Node, Scope
from normviz.graph.sizes import product, quotient, static

LARGE = 10
"""The number of standard deviations from zero beyond which a mean counts as large.

At that distance a one-pass variance in float32 moves the result by about 1e-3, in groups of 250,000 elements.
"""

_CENTRED = (Kind.GROUP, Kind.LAYER, Kind.INSTANCE)

_LEAST_SPREAD = 0.1
"""The least standard deviation that inner activations are taken to have. An input may be constant, and so has none."""
_FEW = 4
"""A group with fewer values than this often has nearly equal values by chance, wherever they come from."""
_EPSILON = 1e-12

_ADDING = {"Add", "Sub", "Sum", "Mean", "Max", "Concat", "Where"}
_PRODUCTS = {"Mul", "MatMul", "Einsum"}
_POSITIVE_AT_ZERO = {"Sigmoid", "HardSigmoid", "Softplus", "Exp", "Cos", "Cosh"}


@dataclass(frozen=True, eq=False)
class _Source:
    """Where a large mean may come from."""

    origin: str
    """The name of the source for messages, as a noun phrase such as "the input 'x'"."""
    means: Array | None = None
    """The mean that the source gives to each channel. None stands for any mean, possibly the same in all channels."""
    spread: float = 0.0
    """The least standard deviation of the values around `means`."""
    is_unbounded: bool = False
    """Whether the source is a model input seen through layers, so the next layer may give its channels one mean."""
    least_channels: int = 1
    """How many neighbouring channels must have similar means for the source to count.

    Behind several layers `means` is only an estimate, and a match among fewer channels says little of the real values.
    """
    is_gate: bool = False
    """Whether the mean is what a function such as Sigmoid gives near 0. A product with other data removes it."""
    _verdicts: dict[tuple[int, int], bool] = field(default_factory=dict)

    def reaches(self, groups: int, channels: int) -> bool:
        """Whether the source gives a large mean to any of `groups` groups, each of `channels` channels."""
        if self.means is None:
            return True
        if (groups, channels) not in self._verdicts:
            # A Concat or a Reshape on the way changes the number of channels. Smaller parts err on the safe side.
            width = max(self.least_channels, min(channels, self.means.size // groups))
            parts = self.means[: self.means.size // width * width].reshape(-1, width)
            offsets = abs(parts.mean(1)) / np.sqrt(parts.var(1) + self.spread**2 + _EPSILON)
            self._verdicts[groups, channels] = bool((offsets > LARGE).any())
        return self._verdicts[groups, channels]

    @property
    def is_common(self) -> bool:
        """Whether all channels may share one large mean."""
        return self.means is None or (self.means.size > 0 and self.reaches(1, max(self.means.size, _FEW)))


_Sources = tuple[_Source, ...]


class LargeMeans:
    """The sources of a large mean that reach each tensor of a model, found in one pass over its graph."""

    def __init__(self, main: Scope, proved: Iterable[Norm]) -> None:
        self._ends = {each.end: each for each in proved if each.kind in _CENTRED}
        self._sources: dict[tuple[Scope, str], _Sources] = {}
        self._spreads = Spreads()
        if self._ends:
            with np.errstate(all="ignore"):
                self._follow(main)

    def cause_for(self, finding: Norm) -> str:
        """Why a large mean can reach the norm, as a sentence. It is empty if none can."""
        if finding.end not in self._ends:
            return ""
        groups, channels, elements = _grouping(finding)
        names = finding.x, *(addend.name for addend in finding.meaning.addends)
        sources = (source for name in names for source in self._of(finding.scope, name))
        with np.errstate(all="ignore"):
            if source := next((each for each in sources if each.reaches(groups, channels)), None):
                return f"A large mean can reach this norm from {source.origin}."
        if channels == 1:
            return "Each group of this norm is one channel, so a flat input gives it a mean without any spread."
        if channels < _FEW and self._spreads.of(finding.scope, finding.x).may_be_flat:
            return f"Each group of this norm has {channels} channels, to which a flat input may give nearly one value."
        if elements < _FEW:
            return f"Each group of this norm has {elements:.0f} values, which may lie close together and far from zero."
        return ""

    def _of(self, scope: Scope, name: str) -> _Sources:
        return self._sources.get((scope.home(name), name), ())

    def _follow(self, scope: Scope) -> None:
        call = scope.owner if scope.owner and scope.owner.callee else None
        for position, name in enumerate(scope.inputs):
            if call:
                self._sources[scope, name] = self._of(call.scope, call.input(position))
            elif not scope.fact(name).is_fixed:
                self._sources[scope, name] = (_Source(f"the input '{name}'"),)
        for node in scope.nodes:
            for inner in node.inner:
                self._follow(inner)
            self._spreads.follow(node, self._ends.get(node))
            if sources := tuple(dict.fromkeys(self._behind(node))):
                self._sources.update({(scope, name): sources for name in node.outputs})

    def _behind(self, node: Node) -> Iterator[_Source]:
        """The sources that reach the outputs of a node."""
        if not node.result.is_data or node.result.dtype == TensorProto.BOOL:
            return
        if node.op == "Softmax":  # Whatever its input is, its values are positive and may be all alike.
            yield _Source(str(node), is_gate=True)
        elif norm := self._ends.get(node):
            yield from self._behind_norm(norm)
        elif node.inner:
            yield from (source for inner in node.inner for name in inner.outputs for source in self._of(inner, name))
        elif node.op in LAYERS and any(_is_weight(node.scope, name) for name in node.inputs[:2]):
            yield from self._behind_layer(node)
        else:
            yield from self._behind_other(node)

    def _behind_norm(self, norm: Norm) -> Iterator[_Source]:
        """The sources in the result of a centred norm. They come from its bias, as a flat input leaves only that."""
        if (bias := norm.meaning.parameters.get("bias")) is None:
            return
        spread = self._spread_behind(norm.end, self._of(norm.scope, norm.x))
        if bias.array is not None:
            yield from _constant(f"the bias of {norm.anchor}", bias.array, spread)
        for name in bias.tensors:
            yield from (*self._of(norm.scope, name), *_stored(norm.anchor, name, spread))

    def _behind_layer(self, node: Node) -> Iterator[_Source]:
        position = 1 if _is_weight(node.scope, node.input(1)) else 0
        incoming = self._of(node.scope, node.input(1 - position))
        if common := next((source for source in incoming if source.is_unbounded or source.is_common), None):
            rows = weights_by_channel(node, position)
            origin, is_unbounded = common.origin.partition(", through ")[0], common.means is None or common.is_unbounded
            sums = np.zeros(0) if rows is None else rows.sum(1)  # The result for an input of ones.
            least = 1 if common.is_common else _FEW
            yield _Source(f"{origin}, through {node}", sums, is_unbounded=is_unbounded, least_channels=least)
        yield from self._of(node.scope, node.input(2))
        yield from _stored(node, node.input(2), self._spread_behind(node, incoming))

    def _behind_other(self, node: Node) -> Iterator[_Source]:
        operands = node.inputs[:1] if node.op.startswith("Gather") else node.inputs
        incoming = [source for name in operands for source in self._of(node.scope, name)]
        is_gated = node.op in _PRODUCTS and all(node.scope.fact(name).is_data for name in operands)
        yield from (source for source in incoming if not (is_gated and source.is_gate))
        if node.op in _POSITIVE_AT_ZERO:
            yield _Source(str(node), is_gate=True)
        elif node.op == "BatchNormalization":
            yield from _shift_of_batch_norm(node, self._spread_behind(node, incoming))
        elif node.op in _ADDING or node.op.startswith("Gather"):
            for name in operands:
                yield from _stored(node, name, self._spread_behind(node, incoming))

    def _spread_behind(self, node: Node, incoming: Iterable[_Source]) -> float:
        """The least standard deviation of the values around a mean that this node adds."""
        is_input = any(source.means is None for source in incoming)
        return 0.0 if is_input else _LEAST_SPREAD * self._spreads.of(node.scope, node.output).gain


def _is_weight(scope: Scope, name: str) -> bool:
    return scope.fact(name).is_fixed or name in scope.home(name).initializers


def _constant(origin: str, values: Array, spread: float) -> Iterator[_Source]:
    """Yield the source that a constant makes, unless its values are too small to matter in any group."""
    means = values.astype(np.float64).ravel()
    if abs(means).max(initial=0) > LARGE * spread:
        yield _Source(origin, means, spread)


def _stored(reader: Node, name: str, spread: float) -> Iterator[_Source]:
    """Yield the source that the fixed operand `name` of `reader` makes, if it makes one.

    An operand that is too large to read is taken for a learnt table, whose entries differ, and so is no source.
    """
    fact = reader.scope.fact(name)
    if not name or fact.dtype not in FLOATS or (fact.is_data and not fact.is_fixed):
        return
    origin, values = f"the constant '{name}' of {reader}", fact.numbers if fact.uniform is None else fact.uniform
    if values is not None:
        yield from _constant(origin, np.asarray(values), spread)
    elif math.prod(static(fact.shape) or ()) <= MAX_CONSTANT:
        yield _Source(f"{origin}, whose values are not known")


def _shift_of_batch_norm(node: Node, spread: float) -> Iterator[_Source]:
    values = [each.astype(np.float64) for k in range(1, 5) if (each := node.fact(k).numbers) is not None]
    if len(values) < 4 or len({each.shape for each in values}) > 1:
        yield _Source(f"the shift of {node}, whose values are not known")
        return
    scale, bias, mean, variance = values
    shift = bias - mean * scale / np.sqrt(variance + node.attribute("epsilon", DEFAULT_EPSILON))
    yield from _constant(f"the shift of {node}", shift, spread)


def _grouping(norm: Norm) -> tuple[int, int, float]:
    """The number of groups in a sample, of channels in a group, and of elements in a group."""
    meaning, shape = norm.meaning, norm.formula_shape
    if meaning.kind == Kind.LAYER:
        sizes = shape[int(meaning.attributes["axis"]) :] if shape else ()
        count = product(sizes) if sizes else None
        channels = max((size for size in sizes if isinstance(size, int)), default=1 if sizes else MAX_CONSTANT)
        return 1, channels, count if isinstance(count, int) else math.inf
    (total,) = meaning.parameters["scale"].shape or (1,)
    groups = int(meaning.attributes.get("num_groups", total))
    count = quotient(product(shape[1:]), groups) if shape else None
    return groups, max(1, total // groups), count if isinstance(count, int) else math.inf
