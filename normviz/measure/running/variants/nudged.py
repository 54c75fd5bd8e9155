"""A variant whose inputs, embeddings and norms are off by as much as rounding might make them."""

from collections.abc import Collection

import numpy as np
from onnx import TensorProto

from normviz.graph.facts import FLOATS
from normviz.graph.liveness import ScopedName
from normviz.graph.writer import Tensor, Writer
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Feeds
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.steered import Steered

_SIZE, _FREQUENCY = "normviz size", "normviz frequency"


class Nudged(Steered):
    """A variant whose inputs, embeddings and norm results, and the tensors in `places`, are slightly perturbed.

    Each such x becomes x·(1 + size·sin(frequency·x)). This noise needs no random op, and so works at any opset.
    """

    def __init__(self, subject: Subject, run: Run, places: Collection[ScopedName]) -> None:
        super().__init__(subject, run)
        self._places = places
        self._size, self._frequency = (self.add_setting(*each) for each in self.settings(0, 0).items())

    @staticmethod
    def settings(size: float, attempt: int) -> Feeds:
        """The extra inputs that set the relative size of the nudge. Each `attempt` gives other noise."""
        return {_SIZE: np.array(size, np.float32), _FREQUENCY: np.array(1e4 * (1 + attempt), np.float32)}

    def on_tensor(self, writer: Writer, place: ScopedName, tensor: Tensor) -> Tensor:
        if tensor.dtype not in FLOATS or not self._is_nudged(place, tensor):
            return tensor
        x = writer.cast(tensor, TensorProto.FLOAT)
        finite = writer.clip(x, 1e30)  # An infinite mask stays what it is.
        noise = writer.node("Mul", writer.node("Sin", writer.node("Mul", finite, self._frequency)), self._size)
        return writer.node("Add", x, writer.node("Mul", finite, noise))._replace(source=tensor.source)

    def _is_nudged(self, place: ScopedName, tensor: Tensor) -> bool:
        scope, name = place
        if (node := tensor.source) is None:
            return name in scope.inputs and name not in scope.initializers
        is_embedding = node.op == "Gather" and node.fact(0).constant and node.result.is_data
        return is_embedding or "Norm" in node.op or place in self._places
