"""The base of the forms whose nodes come from the user: those of a rule, and those of a second model."""

from abc import abstractmethod
from collections.abc import Iterable

from normviz.graph.passes import lowering, opset_after
from normviz.rewrite.form import Form


class UsersForm(Form):
    """A form whose nodes were written for an opset of their own, and are converted to that of the model."""

    @property
    @abstractmethod
    def own_opset(self) -> int:
        """The lowest opset in which the nodes are valid as they were written."""

    @property
    def lowest_opset(self) -> int:
        """The opset of the nodes. If the target lowers the model they are lowered too, so they need no higher one."""
        return max(opset_after(self.passes, self.own_opset), min(self.own_opset, lowering.LOWEST))


def vendor_op_caveats(ops: Iterable[str]) -> list[str]:
    """The caveat for a form that writes these ops of other domains. The list is empty if there are no such ops."""
    listed = ", ".join(dict.fromkeys(ops))
    return [f"It writes {listed}, outside standard ONNX, which the runtime must have."] if listed else []
