"""A variant that returns an evenly spaced selection of the elements of some tensors.

The elements are selected right after the node that computes them, so no tensor is kept for longer than its readers need
it.
"""

from collections.abc import Collection

from onnx import TensorProto

from normviz.graph.liveness import ScopedName
from normviz.graph.writer import Tensor, Writer
from normviz.measure.running.run import Run
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.variant import Variant

_MOST_IN_ALL, _MOST_IN_ONE = 1 << 23, 1 << 18
"""About how many elements are returned at most: of all the tensors together, and of one tensor."""
_SLICE_HAS_STEPS = 10
"""The first opset in which Slice takes steps. At an older one, the tensors are returned whole."""


class Thinned(Variant):
    """A variant that returns only an evenly spaced selection of the elements of each tensor in `names`."""

    def __init__(self, subject: Subject, run: Run, names: Collection[str]) -> None:
        super().__init__(subject, run)
        self._places = {(subject.main, name) for name in names}
        self._most = min(_MOST_IN_ALL // max(len(names), 1) + 1, _MOST_IN_ONE)
        self._selections: dict[ScopedName, Tensor] = {}

    def on_tensor(self, writer: Writer, place: ScopedName, tensor: Tensor) -> Tensor:
        if place in self._places and writer.opset >= _SLICE_HAS_STEPS:
            zero, one, two, most = (writer.constant([each], TensorProto.INT64) for each in (0, 1, 2, self._most))
            flat = writer.reshape(tensor, (-1,))
            size = writer.node("Shape", flat, dtype=TensorProto.INT64)
            # An odd step does not fall into line with the axes, whose sizes are mostly even.
            step = writer.node("Add", writer.node("Mul", writer.node("Div", size, most), two), one)
            self._selections[place] = writer.node("Slice", flat, zero, size, zero, step)._replace(source=tensor.source)
        return tensor

    def finish(self) -> None:
        self.tensors.update(self._selections)
