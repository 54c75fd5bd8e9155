"""An editable copy of one node, on which the adapters work while they convert it to another opset."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from normviz.graph.facts import numpy_type
from normviz.graph.index import Node
from normviz.graph.patch import Namer, Patch


class UnconvertibleError(Exception):
    """Raised when a node cannot be converted. The message completes the sentence "<node> cannot be converted: …"."""


class Draft:
    """An editable copy of a node that is being converted to the opset `target`, with helper nodes around it.

    Helper nodes are written for opset 13 or later.
    """

    def __init__(self, node: Node, target: int, name: Namer) -> None:
        self.node, self.target, self.name = node, target, name
        self.op, self.inputs, self.outputs = node.op, list(node.inputs), list(node.outputs)
        self.attributes = dict(node.attributes)
        self._before, self._after = Patch(), Patch()

    def get(self, name: str, default: Any = None) -> Any:
        return onnx.helper.get_attribute_value(self.attributes[name]) if name in self.attributes else default

    def take(self, name: str, default: Any = None) -> Any:
        """Remove an attribute from the draft, and return its value."""
        value = self.get(name, default)
        self.attributes.pop(name, None)
        return value

    def set(self, **attributes: Any) -> None:
        self.attributes |= {name: onnx.helper.make_attribute(name, value) for name, value in attributes.items()}

    def become(self, op: str, inputs: list[str] | None = None, **attributes: Any) -> None:
        """Turn the node into another op with one output. It reads `inputs`, or else just its present first input."""
        self.op, self.inputs, self.outputs, self.attributes = op, inputs or self.inputs[:1], self.outputs[:1], {}
        self.set(**attributes)

    def is_read(self, position: int) -> bool:
        """Whether anything reads the node's output at this position."""
        return any(self.node.scope.is_read(name) for name in self.node.outputs[position : position + 1])

    def constant(self, part: str, value: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        with np.errstate(over="ignore"):  # float32's extremes, as bounds, are float16's infinities
            tensor = onnx.numpy_helper.from_array(np.asarray(value).astype(dtype), self.name(part))
        self._before.constants.append(tensor)
        return tensor.name

    def like_input(self, part: str, value: float) -> str:
        """Add a scalar constant in the type of the node's first input, and return its name."""
        if dtype := self.node.fact(0).dtype:
            return self.constant(part, value, numpy_type(dtype))
        if self.target < 15:
            raise UnconvertibleError("the type of its input is not known")
        return self.before("CastLike", self.constant(part, value, np.float32), self.inputs[0])

    def feed(self, position: int, name: str) -> None:
        """Make the node read the tensor `name` as its input at this position."""
        self.inputs += [""] * (position + 1 - len(self.inputs))
        self.inputs[position] = name

    def before(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add a helper node before the node, and return the name of its output."""
        output = self.name(f"{op}_output")
        self._before.nodes.append(onnx.helper.make_node(op, inputs, [output], self.name(op), **attributes))
        return output

    def after(self, op: str, *inputs: str, **attributes: Any) -> None:
        """Add a helper node that reads the node's first output, and whose result takes that output's name."""
        last = self._after.nodes[-1].output if self._after.nodes else self.outputs
        final, last[0] = last[0], self.name(f"{op}_input")
        self._after.nodes.append(onnx.helper.make_node(op, [last[0], *inputs], [final], self.name(op), **attributes))

    def replaced_by(self, *results: str) -> Patch:
        """A patch of the helper nodes alone, without the node itself. `results` become the node's outputs, in order."""
        names: dict[str, str] = {}
        made = {name for node in self._before.nodes for name in node.output}
        for result, output in zip(results, self.node.outputs, strict=False):
            if output:
                names[result if result in made and result not in names else self.before("Identity", result)] = output
        for node in self._before.nodes:
            node.input[:], node.output[:] = ([names.get(n, n) for n in each] for each in (node.input, node.output))
        return self._before.trimmed_to(self.node.outputs)

    def finish(self) -> Patch | None:
        """The patch that replaces the node with this draft, or None if the draft has changed nothing."""
        node = self.node
        if (self.op, *self.inputs, *self.outputs) == (node.op, *node.inputs, *node.outputs) and (
            self.attributes == node.attributes and len(node.attributes) == len(node.proto.attribute)
        ):
            return None
        proto = node.resolved()
        proto.op_type, proto.input[:], proto.output[:] = self.op, self.inputs, self.outputs
        del proto.attribute[:]
        proto.attribute.extend(self.attributes.values())
        return Patch([*self._before.nodes, proto, *self._after.nodes], self._before.constants)
