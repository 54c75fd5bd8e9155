"""What can be folded in one model for one target, and the model that any choice of those folds gives."""

import posixpath
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import onnx

from normviz.errors import NormvizError
from normviz.files.damage import blaming
from normviz.files.source import Model
from normviz.folds import TARGETS, has_form
from normviz.folds.support import lacks_kernel
from normviz.graph.edit import apply_patches, count_nodes
from normviz.graph.index import Node
from normviz.graph.inference import Shapes, infer
from normviz.graph.liveness import unused_after
from normviz.graph.naming import module_path
from normviz.graph.opset import Conversion, convert
from normviz.graph.patch import Namer, Patch, names_in
from normviz.recognize import recognize
from normviz.recognize.finding import Code, LookAlike, Norm, Refusal


@dataclass(frozen=True, eq=False)
class Offer:
    """A recognized chain, judged against the target and the opset."""

    id: str
    finding: Norm | LookAlike
    refusal: Refusal | None
    opset: int
    """The opset to which accepting it raises the model; 0 if the model's will do."""

    @property
    def norm(self) -> Norm | None:
        """The proof, if the chain folds."""
        return self.finding if isinstance(self.finding, Norm) and not self.refusal else None


class Plan:
    """Holds no decisions: every result is rebuilt from the original and a set of offers."""

    def __init__(self, model: Model, target: str, max_opset: int | None, shapes: Shapes | None) -> None:
        if target not in TARGETS:
            raise NormvizError(f"There is no target {target!r}. Choose {' or '.join(map(repr, TARGETS))}.")
        if max_opset is not None and (type(max_opset) is not int or max_opset < 1):
            raise NormvizError(f"max_opset must be a positive whole number, not {max_opset!r}.")
        self.model, self.target, self.max_opset, self.shapes = model, target, max_opset, shapes
        self._conversions: dict[int, Conversion] = {}
        self._obstacles: dict[int, dict[Node, Refusal]] = {}
        self._replacements: dict[tuple[Norm, int], Patch] = {}
        with blaming(model.proto):
            self.main = infer(model, shapes)
            self.offers = list(self._offers())

    def _offers(self) -> Iterator[Offer]:
        seen: Counter[str] = Counter()
        for finding in recognize(self.main):
            if isinstance(finding, LookAlike) or not has_form(finding, self.target):
                name = "/".join(module_path(finding.anchor))
                seen[name] += 1
                while seen[name] > 1:
                    name = f"{name}#{seen[name]}"
                    seen[name] += 1
                offer = Offer(name, finding, *self._judge(finding))
                if offer.refusal and isinstance(finding, Norm) and (other := finding.fallback):
                    second = Offer(name, other, *self._judge(other))
                    offer = offer if second.refusal else second
                yield offer

    def summary(self, norm: Norm) -> str:
        return TARGETS[self.target][norm.kind].summary(norm)

    def replacement(self, norm: Norm, opset: int) -> Patch:
        """The nodes that replace `norm` once the model is at `opset` at least."""
        key = norm, max(opset, norm.end.scope.opset)
        if key not in self._replacements:
            fold = TARGETS[self.target][norm.kind]
            self._replacements[key] = fold.replacement(*key, Namer(self._taken, self._stem(norm)))
        return self._replacements[key]

    def skeleton(self, accepted: Collection[Offer]) -> onnx.ModelProto:
        """The model with these folds. Its large weights are still on disk."""
        opset = self.raised_opset(accepted)
        uncalled = self._conversion(opset).uncalled if opset else []
        with blaming(self.model.proto):
            patches = self._splices(accepted)
            return apply_patches(self.model.proto, self.main, patches, opset, uncalled=uncalled, shapes=self.shapes)

    def node_count(self, accepted: Collection[Offer]) -> int:
        return count_nodes(self.main, self._splices(accepted))

    @cached_property
    def original_node_count(self) -> int:
        return self.node_count([])

    @staticmethod
    def raised_opset(accepted: Collection[Offer]) -> int:
        return max((offer.opset for offer in accepted), default=0)

    def _splices(self, accepted: Collection[Offer]) -> dict[Node, Patch]:
        opset = self.raised_opset(accepted)
        folds = {norm.end: self.replacement(norm, opset) for offer in accepted if (norm := offer.norm)}
        if not opset:
            return folds
        removed = unused_after({end: patch.reads for end, patch in folds.items()}).nodes
        converted = self._conversion(opset).patches
        return folds | {node: patch for node, patch in converted.items() if not _is_within(node, removed)}

    def _judge(self, finding: Norm | LookAlike) -> tuple[Refusal | None, int]:
        if isinstance(finding, LookAlike):
            return finding.refusal, 0
        try:
            return None, self._opset_for(finding)
        except Refusal as refusal:
            return refusal, 0

    def _opset_for(self, norm: Norm) -> int:
        present, known = norm.end.scope.opset, onnx.defs.onnx_opset_version()
        if present > known:
            reason = f"The model has opset {present}, and the installed onnx knows what ops mean only up to {known}."
            raise Refusal(Code.OPSET_CONVERSION, norm.anchor, f"{reason} Upgrade onnx.")
        needed = TARGETS[self.target][norm.kind].lowest_opset(norm)
        if needed <= present:
            return 0
        if self.max_opset is not None and needed > max(self.max_opset, self.main.opset):
            reason = f"This fold needs opset {needed}, and max_opset is {self.max_opset}. Raise max_opset to {needed}."
            raise Refusal(Code.MAX_OPSET, norm.anchor, reason)
        opset = max(needed, self.main.opset)
        for node, refusal in self._obstacles_to(opset).items():
            if not _is_within(node, norm.nodes):
                raise refusal
        return opset

    def _obstacles_to(self, opset: int) -> dict[Node, Refusal]:
        if opset not in self._obstacles:
            need = f"This fold needs opset {opset}"
            self._obstacles[opset] = {
                node: Refusal(
                    Code.OPSET_CONVERSION, node, f"{need}, but {node} cannot be converted: {why}. {_REEXPORT}"
                )
                for node, why in self._conversion(opset).obstacles.items()
            } | {
                node: Refusal(Code.RUNTIME, node, f"{need}, at which ONNX Runtime can no longer run {node}.")
                for node in self.main.walk()
                if lacks_kernel(node, opset)
            }
        return self._obstacles[opset]

    def _conversion(self, opset: int) -> Conversion:
        if opset not in self._conversions:
            self._conversions[opset] = convert(self.main, opset, self._taken)
        return self._conversions[opset]

    @cached_property
    def _taken(self) -> set[str]:
        return names_in(self.main)

    @cached_property
    def _ends_by_module(self) -> dict[str, set[str]]:
        ends: dict[str, set[str]] = {}
        for norm in filter(None, (offer.norm for offer in self.offers)):
            ends.setdefault(posixpath.dirname(norm.anchor.name), set()).add(norm.end.output)
        return ends

    def _stem(self, norm: Norm) -> str:
        """New nodes are named after the chain's module if it has that to itself, or else after its output."""
        module = posixpath.dirname(norm.anchor.name)
        is_free = module.strip("/") and module not in self._taken and len(self._ends_by_module[module]) == 1
        return module if is_free else norm.end.output


_REEXPORT = "Export the model at that opset."


def _is_within(node: Node | None, nodes: Collection[Node]) -> bool:
    """Whether the node is one of these, or lies in a body of one."""
    return node is not None and (node in nodes or _is_within(node.scope.owner, nodes))
