"""Find the tensors that mean the same in two models. Only at those can a part of one take the place of the other's.

Two tensors are *linked* if their producers are paired, or if paired nodes read them at the same position. A node that
has changed is weak evidence, since a tool may have merged a neighbour into it, such as the Pad before a Conv or the
BatchNorm after it. Names are no evidence: a quantizer gives a Conv's result the name of the Relu that it has dropped.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import NamedTuple

from normviz.align.alterations import Alteration, status_of
from normviz.align.axes import AxisOrders, have_other_shapes
from normviz.align.layers import matrix_of
from normviz.align.pairing import Pairing
from normviz.align.side import results
from normviz.files.derived import bits_of
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import RESHAPES, SIZE_READERS
from normviz.graph.liveness import ScopedName
from normviz.graph.quantization import is_conversion, is_dequantizer, is_quantized, is_quantizer, reads_codes

_AFFINE = {"Add", "Sub", "Mul", "Div", "BatchNormalization"}
"""The ops that a tool can move into the weights of the layer after them."""
_CHANGING_THE_SHAPE = {"Pad", "Transpose", *RESHAPES} - {"Identity"}

_TYPED_BY = {"QGemm": 8, "QLinearConcat": 1, "QLinearWhere": 1}
"""For the integer kernels whose result does not have the type of their first input, the input whose type it has."""

_Pair = tuple[ScopedName, ScopedName]


class Link(NamedTuple):
    """A tensor of the first model, and one of the second that means the same, perhaps in another number format."""

    first: ScopedName
    second: ScopedName
    decoder: Node | None = None
    """If `second` holds integer codes of `first`, a node of the second model that reads them with their scale."""

    @property
    def types(self) -> tuple[int, int]:
        return _type_of(*self.first), _type_of(*self.second)

    @property
    def is_plain(self) -> bool:
        """Whether either tensor can stand for the other without a conversion."""
        old, new = self.types
        return self.decoder is None and (old == new or not {old, new} <= FLOATS.keys())


class Links:
    """The links between two paired models. `alterations` has the differences of each paired node that has any."""

    def __init__(self, pairing: Pairing, alterations: Mapping[Node, list[Alteration]]) -> None:
        self._pairing, self._alterations, self._orders = pairing, alterations, AxisOrders(pairing, alterations)
        self.of_first: dict[ScopedName, Link] = {}
        self.of_second: dict[ScopedName, Link] = {}
        self._before_quantizing: dict[ScopedName, Link] = {}
        """For each float tensor of the second model that only a quantizer reads, the link of that node's result."""
        for first, second in pairing.inputs.items():
            if first[0] in pairing.a.nodes:
                self._enter(Link(first, second))
        by_readers = dict.fromkeys([*self._read_alike(), *self._normalized_alike()])
        for pair in sorted(by_readers, key=lambda pair: pairing.counterpart(pair[0]) != pair[1]):
            self._try(*pair)
        for x in pairing.nodes()[0]:
            if x in pairing.partners and self._has_linked_operands(x):
                for pair in zip(results(x), results(pairing.partners[x]), strict=False):
                    self._try(*pair)
        self.stray_outputs = [pair for pair in pairing.outputs if not self._link_outputs(*pair)]
        """The corresponding outputs that differ, although no node of the first model's graph computes them."""

    def supplying(self, tensor: ScopedName, reader: Node | None) -> Link | None:
        """The link through which the first model can supply a tensor of the second to this reader, or None."""
        is_for_sizes = reader is not None and reader.op in SIZE_READERS
        return self.of_second.get(tensor) or (self._before_quantizing.get(tensor) if is_for_sizes else None)

    def decoded_by(self, node: Node | None) -> Link | None:
        """If the node is an added conversion back to the first model's number format, the link that it reads."""
        if node is None or not self._pairing.is_lone(node) or not is_conversion(node):
            return None
        link = self.of_second.get(self._pairing.b.tensor(node.scope, node.input(0)))
        if link is None or link.is_plain:
            return None
        if link.decoder:
            return link if is_dequantizer(node) and self._codec(node) == self._codec(link.decoder) else None
        return link if node.result.dtype == link.types[0] else None

    def are_alike(self, first: ScopedName | None, second: ScopedName | None, reader: Node | None = None) -> bool:
        """Whether two operands have the same values, provided that all linked tensors do. `reader` reads the second."""
        pairing = self._pairing
        if first is None or second is None:
            return first == second
        link = self.supplying(second, reader) or self.decoded_by(pairing.b.producer(second))
        if link and link.first == first:
            return True
        return pairing.counterpart(first) != second and status_of(pairing, first, second) == "same"

    def remove(self, link: Link) -> None:
        del self.of_first[link.first]
        self.of_second.pop(link.second, None)
        self._before_quantizing = {key: each for key, each in self._before_quantizing.items() if each != link}

    def _read_alike(self) -> Iterator[_Pair]:
        """Yield the pairs of tensors that corresponding nodes read, or that corresponding graphs return."""
        pairing, a, b = self._pairing, self._pairing.a, self._pairing.b
        for x in (node for node in pairing.nodes()[0] if node not in a.aside and node not in node.scope.dead):
            if y := pairing.partners.get(x):
                operands = zip(a.operands[x], b.operands[y], strict=False)
                pairs = [pair for pair in operands if self._are_counterparts(*pair)]
            else:
                pairs = [(a.data_of(x), b.data_of(pairing.substitutes[x]))] if x in pairing.substitutes else []
            for first, second in pairs:
                if first and second and (pair := self._vouched_for(x, first, self._unconverted(second))):
                    yield pair
        for first, second in (pair for pair in pairing.outputs if self._are_counterparts(*pair)):
            yield first, self._unconverted(second)

    def _are_counterparts(self, first: ScopedName | None, second: ScopedName | None) -> bool:
        pairing = self._pairing
        if not (first and pairing.a.is_data(first) and pairing.b.is_data(second)):
            return False
        return pairing.counterpart(first) == second or status_of(pairing, first, second) == "replaced"

    def _vouched_for(self, reader: Node, first: ScopedName, second: ScopedName) -> _Pair | None:
        """The two tensors that mean the same, given that `reader` and its counterpart read `first` and `second`.

        It is None if a tool may have merged the node before one of them into the reader.
        """
        pairing = self._pairing
        if reader in pairing.partners and reader not in self._alterations:
            return first, second
        x, y = pairing.a.producer(first), pairing.b.producer(second)
        if x and x.op == "Pad" and pairing.is_lone(x) and not (y and y.op == "Pad"):
            return pairing.a.tensor(x.scope, x.input(0)), second
        lone = pairing.lone_sources(first, second)
        if len(lone) == 1 and lone[0].op in _AFFINE:
            return None
        ranks = [tensor[0].fact(tensor[1]).rank for tensor in (first, second)]
        if any(node.op == "Pad" or (node.op in _CHANGING_THE_SHAPE and None in ranks) for node in lone):
            return None
        takes_a_scale = reader.op in _AFFINE or matrix_of(pairing.a, reader)
        return None if x and takes_a_scale and self._has_another_scale(x) else (first, second)

    def _has_another_scale(self, node: Node) -> bool:
        """Whether the values of a norm's scale or bias have changed. A tool may have moved them into the next layer."""
        changed = (each for each in self._alterations.get(node, ()) if each.what == "constant")
        return (node.op in _AFFINE or node.op.endswith("Normalization")) and any(
            each.after.fact(each.position).constant
            and each.after.fact(each.position).dtype == node.fact(each.position).dtype
            for each in changed
        )

    def _normalized_alike(self) -> Iterator[_Pair]:
        """Yield the result of each norm that is one op in one model, with that of its chain in the other.

        The chain ends at the last node that holds a weight of the op.
        """
        pairing = self._pairing
        holders: dict[bytes, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
        for k, (side, nodes) in enumerate(zip((pairing.a, pairing.b), pairing.nodes(), strict=True)):
            for node in (node for node in nodes if node not in pairing.partners and node not in side.aside):
                for weight in side.weights(node):
                    holders[weight.content][k].append(node)
        ends: dict[Node, tuple[Node, Node]] = {}
        for x, y in ((old[0], new[0]) for old, new in holders.values() if len(old) == len(new) == 1):
            for op, end in ((x, y), (y, x)):
                if op.op.endswith("Normalization") and end.op in ("Mul", "Add"):
                    ends[op] = max(ends.get(op, (x, y)), (x, y), key=lambda pair: pair[0].order + pair[1].order)
        yield from (((x.scope, x.output), (y.scope, y.output)) for x, y in ends.values())

    def _has_linked_operands(self, x: Node) -> bool:
        """Whether a paired node is unchanged and reads what its partner reads, so that its results are linked too."""
        a, b, y = self._pairing.a, self._pairing.b, self._pairing.partners[x]
        return x not in self._alterations and all(
            self.are_alike(first, second, y) or (a.is_data(first) and self._is_converted(first, second))
            for first, second in zip_longest(a.operands[x], b.operands[y])
        )

    def _is_converted(self, first: ScopedName | None, second: ScopedName | None) -> bool:
        root = second and self._unconverted(second)
        link = root and (self.of_second.get(root) or self._before_quantizing.get(root))
        return bool(link and link.first == first)

    def _link_outputs(self, first: ScopedName, second: ScopedName) -> bool:
        """Link two corresponding outputs, even if they differ. Returns False if no node computes the first."""
        if self.are_alike(first, second):
            return True
        if self._pairing.a.producer(first) is None or first[1] not in first[0].returned:
            return False
        if first in self.of_first:
            self.remove(self.of_first[first])
        self.of_first[first] = Link(first, second)
        if self._pairing.b.producer(second) and second[0] is self._pairing.scopes[first[0]]:
            self.of_second.setdefault(second, self.of_first[first])
        return True

    def _try(self, first: ScopedName, second: ScopedName) -> None:
        """Link two tensors, unless one is linked already or something shows that they differ."""
        pairing = self._pairing
        is_taken = first in self.of_first or second in self.of_second or second in self._before_quantizing
        sources = pairing.a.producer(first), pairing.b.producer(second)
        if is_taken or any(node is None or node in node.scope.dead for node in sources):
            return
        if pairing.scopes.get(first[0]) is not second[0] or have_other_shapes(first, second):
            return
        if self._orders.of(first) == self._orders.of(second) and (link := self._link(first, second)):
            self._enter(link)
            if link.second != second:
                self._before_quantizing[second] = link

    def _link(self, first: ScopedName, second: ScopedName) -> Link | None:
        """The link between two tensors, or None if their types rule it out.

        If only an added quantizer reads the second, the link is to its codes. The node before a quantizer may rely on
        it, for its range or to be fused into an integer kernel.
        """
        old, new = Link(first, second).types
        readers = [node for node, _ in self._pairing.b.readers.get(second, ()) if node.op not in SIZE_READERS]
        is_quantized = len(readers) == 1 and is_quantizer(readers[0]) and second[1] not in second[0].returned
        codes = (readers[0].scope, readers[0].output) if is_quantized else second
        decoders = (node for node, position in self._pairing.b.readers.get(codes, ()) if position == 0)
        if codes[0] is second[0] and (decoder := next(filter(self._is_decoder, decoders), None)):
            return Link(first, codes, decoder) if decoder.fact(1).dtype == old else None
        return Link(first, second) if old == new or not (old and new) or {old, new} <= FLOATS.keys() else None

    def _is_decoder(self, node: Node) -> bool:
        parameters = self._pairing.b.operands[node][1:3]
        is_added = reads_codes(node) and node not in self._pairing.partners
        return is_added and all(each is None or each in self._pairing.b.stored for each in parameters)

    def _codec(self, node: Node) -> object:
        """The digests of the scale and the zero point with which a node reads integer codes, and their axis."""
        b = self._pairing.b
        return [each and b.stored.get(each) for each in b.operands[node][1:3]], node.attribute("axis", 1)

    def _unconverted(self, second: ScopedName) -> ScopedName:
        return self._pairing.past_conversions(None, second)[1] or second

    def _enter(self, link: Link) -> None:
        self.of_first[link.first] = self.of_second[link.second] = link


def _type_of(scope: Scope, name: str) -> int:
    """A tensor's type, or 0. After a vendor's op whose type is not inferred, it is taken from the op's input."""
    if dtype := scope.fact(name).dtype:
        return dtype
    while not dtype and (node := scope.home(name).producers.get(name)):
        op = node.proto.op_type
        if is_quantized(node) and not op.startswith("QLinear") and op not in _TYPED_BY:
            return 0
        scope, name = node.scope, node.input(_TYPED_BY.get(op, 0))
        dtype = scope.fact(name).dtype
    return dtype if dtype in FLOATS or bits_of(dtype) == 8 else 0
