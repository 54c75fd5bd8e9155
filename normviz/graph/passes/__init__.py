"""The steps over the whole model that follow the accepted forms, such as raising the opset and assigning types.

A pass never touches the model. It is given the edit so far, and returns one with further patches. Every pass is held to
the same postconditions:

1. No node that the pass cannot handle stays in the model.
2. Every tensor that a remaining node reads, or that leaves a graph, is still written.
3. If the original passes onnx's strict shape inference, the edited model passes it too.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import onnx

from normviz.errors import NormvizError
from normviz.graph.addresses import address_in
from normviz.graph.edit import Edit, edited
from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.validity import fault_of_model


@dataclass(frozen=True)
class Pass(ABC):
    """One step over the whole model. A pass is a value: two with the same settings are equal."""

    @property
    @abstractmethod
    def action(self) -> str:
        """What the pass does, in the words that complete "The model cannot be …", such as "lowered to opset 13"."""

    @abstractmethod
    def apply(self, loaded: LoadedModel, edit: Edit) -> Edit:
        """The edit with this pass's patches in it, or the very same edit if there is nothing to do."""

    def obstacles(self, loaded: LoadedModel) -> Mapping[Node, str]:
        """The nodes of the original that this pass cannot handle, each with the reason."""
        return {}

    def opset_after(self, opset: int) -> int:
        """The opset that a graph has after this pass, given the one that it had before."""
        return opset


def opset_after(passes: Iterable[Pass], opset: int) -> int:
    return reduce(lambda present, each: each.opset_after(present), passes, opset)


def apply_passes(loaded: LoadedModel, passes: Iterable[Pass], edit: Edit) -> Edit:
    return reduce(lambda so_far, each: each.apply(loaded, so_far), passes, edit)


@dataclass(frozen=True)
class Built:
    """An edited model, `skeleton`, with the model and the edit that it was made from."""

    source: LoadedModel
    edit: Edit
    skeleton: onnx.ModelProto

    @cached_property
    def loaded(self) -> LoadedModel:
        """The new model with an index and facts of its own, for a pass that must see the nodes of the patches too."""
        source, patches = self.source, self.edit.patches
        if not (patches or self.edit.retyping or any(self.edit.opsets)):
            return source
        origins = {
            address_in(node.scope, proto.output): source.origin_of(node)
            for node in sorted(source.main.walk(), key=patches.__contains__)
            for proto in (patches[node].nodes if node in patches else [node.proto])
        }
        return LoadedModel(replace(source.model, proto=self.skeleton), origins=origins)

    def then(self, later: Pass) -> "Built":
        """The model that a further pass makes of this one."""
        return build(self.loaded, [later], Edit({}))


def build(loaded: LoadedModel, passes: Sequence[Pass], edit: Edit) -> Built:
    """A new model with the edit and then the passes applied. Raises an error if a pass breaks a postcondition."""
    stages: list[tuple[Pass, Edit]] = []
    for each in passes:
        for node, why in each.obstacles(loaded).items():
            if not node.lies_within(edit.unused.nodes):
                raise NormvizError(f"{node} cannot be {each.action}: {why}.")
        if (later := each.apply(loaded, edit)) is not edit:
            stages.append((each, edit := later))
    model = edited(loaded, edit)
    # Checking a model takes long, so the earlier stages are built only to find the pass that is to blame.
    if stages and _fault(loaded, edit, model):
        for each, stage in stages:
            if fault := _fault(loaded, stage, edited(loaded, stage)):
                advice = "If the original does not run either, mend that first."
                raise NormvizError(f"The model cannot be {each.action}: {fault}. {advice}")
    return Built(loaded, edit, model)


def _fault(loaded: LoadedModel, edit: Edit, model: onnx.ModelProto) -> str | None:
    if lost := edit.lost_tensors():
        return f"nothing would write '{lost[0]}', which the model reads"
    fault = fault_of_model(model)
    return fault if fault and loaded.is_valid else None
