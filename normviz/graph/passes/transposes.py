"""Drop a Transpose that undoes the one before it, where a patch added at least one of the two."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import onnx

from normviz.files.messages import copy_of
from normviz.graph.edit import Edit
from normviz.graph.index import Node, Scope
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes import Pass
from normviz.graph.patch import Patch


@dataclass(frozen=True)
class CancellingTransposes(Pass):
    """Drops pairs of opposite Transposes. A node of the model that must then read another tensor gets a patch."""

    among: tuple[Node, ...]
    """The nodes whose patches may have added a Transpose. At least one Transpose of each pair must come from these."""

    @property
    def action(self) -> str:
        return "simplified by cancelling opposite Transposes"

    def apply(self, loaded: LoadedModel, edit: Edit) -> Edit:
        changed: dict[Node, Patch] = {}
        for scope in dict.fromkeys(node.scope for node in self.among):
            live = [node for node in scope.nodes if node in edit.patches or node not in edit.unused.nodes]
            changed |= _Cancelling(scope, live, edit.patches, set(self.among)).patches()
        return replace(edit, patches={**edit.patches, **changed}) if changed else edit


class _Cancelling:
    """Cancels the pairs of opposite Transposes in one scope.

    In a = Transpose(x), b = Transpose(a), whatever reads b is made to read x. Then b is removed, and so is a if nothing
    else reads it.
    """

    def __init__(self, scope: Scope, live: list[Node], patches: Mapping[Node, Patch], among: Collection[Node]) -> None:
        self._patches = patches
        leaves = [node for node in live if node in patches or not node.inner]
        self._protos = {node: patches[node].nodes if node in patches else [_standing_alone(node)] for node in leaves}
        self._fixed = {*scope.returned, *(name for node in live if node.inner for name in node.reads)}
        """The tensors that must keep their names."""
        self._sources: dict[str, str] = {}
        """For the result of each second Transpose, the input of the first."""
        self._firsts: set[str] = set()
        transposes = {
            proto.output[0]: (proto, node in among)
            for node, protos in self._protos.items()
            for proto in protos
            if proto.op_type == "Transpose" and not proto.domain
        }
        for name, (second, is_new) in transposes.items():
            first, is_first_new = transposes.get(second.input[0], (None, False))
            if first and (is_new or is_first_new) and _are_opposite(first, second):
                self._sources[name] = first.input[0]
                self._firsts.add(first.output[0])

    def patches(self) -> dict[Node, Patch]:
        rewired = {node: list(filter(None, map(self._rewired, protos))) for node, protos in self._protos.items()}
        read = {name for protos in rewired.values() for proto in protos for name in proto.input}
        idle = self._firsts - self._fixed - read
        changed = {}
        for node, protos in rewired.items():
            kept = [proto for proto in protos if idle.isdisjoint(proto.output)]
            if kept != self._protos[node]:
                changed[node] = replace(self._patches.get(node, Patch()), nodes=kept)
        return changed

    def _rewired(self, proto: onnx.NodeProto) -> onnx.NodeProto | None:
        if proto.output and (name := proto.output[0]) in self._sources:
            is_needed = name in self._fixed
            return onnx.helper.make_node("Identity", [self._source(name)], [name], proto.name) if is_needed else None
        if all(name in self._fixed or name not in self._sources for name in proto.input):
            return proto
        copy = copy_of(proto)
        copy.input[:] = [name if name in self._fixed else self._source(name) for name in proto.input]
        return copy

    def _source(self, name: str) -> str:
        while name in self._sources:
            name = self._sources[name]
        return name


def _standing_alone(node: Node) -> onnx.NodeProto:
    return node.proto if node.scope.arguments is None else node.resolved()


def _are_opposite(first: onnx.NodeProto, second: onnx.NodeProto) -> bool:
    there, back = ([axis for each in proto.attribute for axis in each.ints] for proto in (first, second))
    return bool(there) and back == sorted(range(len(there)), key=there.__getitem__)
