"""Write the patches with which the first model of a diff takes some of the second model's changes.

The first model keeps all its linked tensors, with their names and types. Where the second holds one in another number
format, a patch converts it on the way in and on the way out. Between two regions that are both taken it converts
nothing, so that the nodes there are just those of the second model.
"""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable
from dataclasses import replace
from typing import Any

import onnx

from normviz.align import Changes
from normviz.align.copying import Copier, Names
from normviz.align.links import Link
from normviz.align.regions import Change
from normviz.align.swaps import Swap
from normviz.files.schemas import schema_at
from normviz.files.weights import byte_size
from normviz.graph.edit import Edit
from normviz.graph.index import Node, Scope
from normviz.graph.inference.constant_folding import SIZE_READERS
from normviz.graph.liveness import ScopedName, Unused, unused_after
from normviz.graph.opset import OLDEST
from normviz.graph.passes.conversion import OpsetConversion
from normviz.graph.passes.lowering import Lowering
from normviz.graph.passes.raising import Raising
from normviz.graph.patch import Patch
from normviz.graph.quantization import is_dequantizer, is_quantizer


def swaps_of(regions: Iterable[Change]) -> list[Swap]:
    return [swap for region in regions for swap in region.swaps]


def lowest_opset(swaps: Collection[Swap]) -> int:
    """The first opset in which the second model's nodes of these swaps mean what they do in that model."""
    nodes = (each for swap in swaps for node in swap.after for each in (node, *node.descendants()))
    ops = {(node.op, node.scope.opset) for node in nodes}
    decoders = (link.decoder for swap in swaps for link in (*swap.gives, *swap.reads) if link.decoder)
    ops |= {("QuantizeLinear", node.scope.opset) for node in decoders}
    return max((schema.since_version for op, opset in ops if (schema := schema_at(op, opset))), default=OLDEST)


def removed_by(swaps: Collection[Swap]) -> Unused:
    """The nodes and weights of the first model that are removed if these swaps are made."""
    return unused_after({swap.node: [link.first[1] for link in swap.reads] for swap in swaps})


def patches_for(changes: Changes, swaps: Collection[Swap], opset: int) -> dict[Node, Patch]:
    """The patch of each of these swaps, written for this opset. It may raise an `UncopyableError`."""
    return _Mixer(changes, swaps, opset).patches()


def weight_bytes(changes: Changes, swaps: Collection[Swap]) -> tuple[int, int]:
    """The bytes of the first model's weights that these swaps remove, and the bytes of the second's that they add."""
    return _weight_bytes(Edit(patches_for(changes, swaps, changes.second.main.opset)))


def growth(changes: Changes, swaps: Collection[Swap]) -> int:
    """By about how many bytes the first model's file grows if these swaps are made, in its weights and its nodes."""
    edit = Edit(patches_for(changes, swaps, changes.second.main.opset))
    gone, added = _weight_bytes(edit)
    old = (node.proto for node in edit.unused.nodes if node.op != "Constant")
    new = (node for patch in edit.patches.values() for node in patch.nodes)
    names = (tensor.name for patch in edit.patches.values() for tensor in patch.constants)
    return (
        added
        - gone
        + sum(each.ByteSize() for each in new)
        + sum(map(len, names))
        - sum(each.ByteSize() for each in old)
    )


def _weight_bytes(edit: Edit) -> tuple[int, int]:
    tensors = [*edit.unused.weights, *((node.scope, node.output) for node in edit.unused.nodes)]
    gone = filter(None, (scope.stored(name) for scope, name in tensors))
    added = (tensor for patch in edit.patches.values() for tensor in patch.constants)
    return sum(map(byte_size, gone)), sum(map(byte_size, added))


class _Mixer:
    """Writes the patches of one choice of swaps."""

    def __init__(self, changes: Changes, swaps: Collection[Swap], opset: int) -> None:
        self._changes, self._links = changes, changes.links
        self._swaps = sorted(swaps, key=changes.positions.__getitem__)
        self._removed = removed_by(swaps).nodes
        self._conversion = _conversion(changes, swaps, opset)
        self._copiers: dict[Scope, Copier] = {}
        first, freed = changes.first, {node.proto.name for node in self._removed}
        raised = Raising(opset).conversion_of(first).names if opset > first.main.opset else frozenset()

        def names_beside(taken: Container[str], free: Container[str] = ()) -> Names:
            return Names(lambda name: (name in taken and name not in free) or name in raised or _is_reserved(name))

        self._names = names_beside(first.tensor_names), names_beside(first.node_names, freed)
        self._results: dict[Scope, dict[ScopedName, str]] = defaultdict(dict)
        """For each graph, the first model's name for each result of the second that replaces a tensor there."""
        for link in (link for swap in swaps for link in swap.gives if link.is_plain):
            if self._links.of_second.get(link.second) == link:
                self._results[link.first[0]][link.second] = link.first[1]
        reads = ((swap.node.scope, link) for swap in swaps for link in swap.reads)
        self._read_from_inside = {link for scope, link in reads if scope is not link.first[0]}

    def patches(self) -> dict[Node, Patch]:
        patches = {swap.node: Patch() for swap in self._swaps}
        for swap in self._swaps:
            scope, patch = swap.node.scope, patches[swap.node]
            for node in swap.after:
                self._copier(scope).copy(patch, node, self._results[scope])
            for link in filter(self._is_needed, swap.gives):
                self._give(patch, link, swap)
        return {node: replace(patch, domains=self._copier(node.scope).domains) for node, patch in patches.items()}

    def _is_needed(self, link: Link) -> bool:
        """Whether a link's tensor must still be written in the first model's format. Other swaps read the second's."""
        scope, name = link.first
        has_readers = name in scope.returned or not self._removed.issuperset(scope.readers.get(name, ()))
        return link.is_plain or has_readers or link in self._read_from_inside

    def _give(self, patch: Patch, link: Link, swap: Swap) -> None:
        """Write a tensor of the first model from its counterpart, unless a copied node has written it already."""
        copier, name = self._copier(swap.node.scope), link.first[1]
        source = copier.operand(patch, swap.node, link.second[1], link.second[0])
        if link.decoder:
            self._add_codec(patch, copier, "DequantizeLinear", link.decoder, source, name)
        elif not link.is_plain:
            _add(patch, copier, "Cast", [source], name, to=link.types[0])
        elif source != name:
            _add(patch, copier, "Identity", [source], name)

    def _copier(self, scope: Scope) -> Copier:
        if scope not in self._copiers:
            self._copiers[scope] = Copier(
                self._changes, scope, self._conversion, self._names, lambda *arguments: self._supply(scope, *arguments)
            )
        return self._copiers[scope]

    def _supply(self, scope: Scope, patch: Patch, tensor: ScopedName, reader: Node) -> str | None:
        """The first model's tensor for a linked one of the second, in the number format that the second has."""
        if (link := self._links.supplying(tensor, reader)) is None:
            return None
        copier = self._copiers[scope]
        if link.is_plain or reader.op in SIZE_READERS:
            return copier.available.get(link.second, link.first[1])
        name = copier.available[tensor] = copier.tensor_names.like(tensor[1])
        if link.decoder:
            self._add_codec(patch, copier, "QuantizeLinear", link.decoder, link.first[1], name)
        else:
            _add(patch, copier, "Cast", [link.first[1]], name, to=link.types[1])
        return name

    def _add_codec(self, patch: Patch, copier: Copier, op: str, decoder: Node, source: str, result: str) -> None:
        """Add a QuantizeLinear or a DequantizeLinear with the scale and the zero point that `decoder` has."""
        operands = [source, *(copier.operand(patch, decoder, name) for name in decoder.inputs[1:3] if name)]
        quantizer = decoder.scope.home(decoder.input(0)).producers.get(decoder.input(0))
        like = quantizer if op == "QuantizeLinear" and quantizer and is_quantizer(quantizer) else decoder
        _add(patch, copier, op, operands, result)
        if like.proto.op_type == op or (is_dequantizer(like) and op == "QuantizeLinear"):
            patch.nodes[-1].domain = like.proto.domain
            patch.nodes[-1].attribute.extend(like.attributes.values())
            copier.domains |= {like.proto.domain: 1} if "::" in like.op else {}


def _is_reserved(name: str) -> bool:
    """Whether ONNX Runtime gives such a name to a Cast that it inserts, and may do so again when it loads the mix."""
    return name.startswith("InsertedPrecisionFreeCast_") and "#" not in name


def _add(patch: Patch, copier: Copier, op: str, operands: list[str], result: str, **attributes: Any) -> None:
    name = copier.node_names.like(f"{result}/{op}")
    patch.nodes.append(onnx.helper.make_node(op, operands, [result], name, **attributes))


def _conversion(changes: Changes, swaps: Collection[Swap], opset: int) -> OpsetConversion:
    """The conversion of the second model's nodes to an opset. They are lowered only if that opset lacks their ops."""
    if opset > changes.second.main.opset:
        return Raising(opset).conversion_of(changes.second)
    return Lowering(opset).conversion_of(changes.second) if opset < lowest_opset(swaps) else OpsetConversion()
