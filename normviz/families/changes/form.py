"""The form `theirs`: the nodes that the second model has in the place of a region."""

from collections.abc import Callable, Mapping
from functools import cached_property

from normviz.align.copying import UncopyableError
from normviz.align.mixing import lowest_opset, patches_for
from normviz.families.changes.finding import INTERFACE, ChangedRegion
from normviz.families.users_form import UsersForm, vendor_op_caveats
from normviz.graph.index import Node, Scope
from normviz.graph.loaded import LoadedModel
from normviz.graph.patch import Namer, Patch
from normviz.render.changes import ops_text
from normviz.render.numbers import in_bytes
from normviz.rewrite.builder import Builder
from normviz.rewrite.refusal import Refusal


class Theirs(UsersForm):
    """The second model's nodes for one region. Nothing proves them, so the form's trust is `measured`."""

    finding: ChangedRegion
    finding_type = ChangedRegion
    name = "theirs"

    @property
    def title(self) -> str:
        return "The second model's nodes"

    @property
    def op(self) -> str:
        return self._nodes_after[-1].op if self._nodes_after else "Identity"

    @property
    def summary(self) -> str:
        aside = self.finding.changes.pairing.b.aside
        return ops_text([node for node in self._nodes_after if node not in aside] or self._nodes_after) or "no node"

    @cached_property
    def own_opset(self) -> int:
        return lowest_opset(self.finding.region.swaps)

    @property
    def domains(self) -> Mapping[str, int]:
        foreign = (node for node in self._nodes_after if "::" in node.op and not node.callee)
        return {node.proto.domain: node.scope.opsets.get(node.proto.domain, 1) for node in foreign}

    @property
    def caveats(self) -> list[str]:
        foreign = (node.op for node in self._nodes_after if node.proto.domain in self.domains)
        return [*self.finding.details, *vendor_op_caveats(foreign), *super().caveats]

    @property
    def figures(self) -> Mapping[str, str]:
        return dict(zip(self.finding.figures, (str(self.opset), in_bytes(self.finding.weight_bytes[1])), strict=True))

    def write(self, builder: Builder) -> None:
        """Do nothing, since `patch` copies the nodes from the second model without a builder."""

    def patch(self, loaded: LoadedModel, opset: int, name: Namer) -> Patch:
        try:
            patches = patches_for(self.finding.changes, self.finding.region.swaps, opset).values()
        except UncopyableError as error:
            raise Refusal(INTERFACE, self.finding.anchor, str(error)) from None
        nodes = [node for each in patches for node in each.nodes]
        constants = [tensor for each in patches for tensor in each.constants]
        return Patch(nodes, constants, dict(domain for each in patches for domain in each.domains.items()))

    def fault_in(self, patch: Patch, written: Callable[[], Scope]) -> str | None:
        """Skip the check, since the nodes come from a valid model, whose runtime may know ops that ONNX lacks."""
        return None

    @cached_property
    def _nodes_after(self) -> list[Node]:
        region = self.finding.region
        return list(dict.fromkeys([*(node for swap in region.swaps for node in swap.after), *region.after]))
