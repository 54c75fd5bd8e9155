"""A variant that also gives the range of every float tensor.

The model works the ranges out itself, right after each node, so no tensor is kept for longer than its readers need it.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node
from normviz.graph.inference.constant_folding import SIZE_READERS
from normviz.graph.liveness import ScopedName
from normviz.graph.writer import Tensor, Writer
from normviz.measure.running.run import Run
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.scores import scores_of
from normviz.measure.running.variants.steered import Steered
from normviz.measure.running.variants.variant import is_stored

TABLE = "normviz ranges"
"""The name of the extra output that holds the ranges, in one row for each tensor.

A row has the tensor's maximum, its negated minimum, 1 if it holds a NaN, and its number of elements.
"""

_COLUMNS = 4
_FLOAT = TensorProto.FLOAT


@dataclass(eq=False)
class Range:
    """The values that one tensor took, before it was rounded."""

    place: ScopedName
    node: Node | None
    """The node that computes the tensor, or None for an input or a weight."""
    low: float
    high: float
    has_nan: bool
    size: float
    """The largest number of elements that the tensor had."""
    is_output: bool
    operands: list["Range"] = field(default_factory=list)
    """The ranges of the float tensors that this one was computed from."""

    @property
    def is_reached(self) -> bool:
        """Whether the tensor ever held an element. An empty one does not, nor one in a branch that was not taken."""
        return self.size > 0

    @property
    def dtype(self) -> int:
        """The tensor's type as the model declares it."""
        scope, name = self.place
        return scope.fact(name).dtype

    @property
    def is_fixed(self) -> bool:
        """Whether the tensor is a weight or a constant, or follows from those and from sizes alone."""
        scope, name = self.place
        return not scope.fact(name).is_data

    @property
    def is_stored(self) -> bool:
        scope, name = self.place
        return is_stored(self.node, scope.fact(name))

    @property
    def is_computed(self) -> bool:
        """Whether a node computes the tensor, so that it is neither stored nor an input of the model or of a body."""
        scope, name = self.place
        return name in scope.producers and not self.is_stored

    @property
    def discrete_readers(self) -> list[Node]:
        """The nodes that turn the tensor's values into integers or booleans, and so have no range of their own."""
        scope, name = self.place
        readers = (node for node in scope.readers.get(name, ()) if not node.inner and node.op not in SIZE_READERS)
        return [node for node in readers if node.result.dtype not in FLOATS]

    @property
    def peak(self) -> float:
        return max(-self.low, self.high, 0)


class Watched(Steered):
    """A variant with one more output, `TABLE`, which holds the range of every float tensor.

    The rows of several runs, or of a loop's iterations, are combined by taking their maximum. The range of a large
    weight is the same in every run, so it is computed outside the model. With `only`, just the tensors of that type are
    watched.
    """

    def __init__(self, subject: Subject, run: Run, only: int = 0) -> None:
        super().__init__(subject, run)
        self._watched_types = {only} if only else FLOATS.keys()
        self._of_weights: dict[str, list[float]] = {}
        self._watched: dict[str, tuple[ScopedName, Node | None]] = {}
        """The place and the producer of each watched tensor, by its name in the variant, in graph order."""
        self._own: dict[Writer, dict[str, list[Tensor]]] = defaultdict(dict)
        """For each graph, the maximum, minimum, sum of magnitudes and shape of its own tensors."""
        self._nested: dict[Writer, list[tuple[list[str], Tensor]]] = defaultdict(list)
        """For each graph, the tables that come out of its bodies, with the names of their rows."""
        self._rows: list[str] = []

    def ranges(self, tables: Iterable[Array]) -> dict[ScopedName, Range]:
        """Combine the `TABLE` outputs of some runs into the range of each tensor that was reached, in graph order."""
        rows = dict(zip(self._rows, np.fmax.reduce(list(tables)).tolist(), strict=True)) | self._of_weights
        main = self.subject.main
        outputs = {self.tensor(main, name).name for name in main.outputs}
        found: dict[str, Range] = {}
        for name, (place, node) in self._watched.items():
            if name in rows:
                high, minus_low, nan, size = rows[name]
                found[name] = Range(place, node, -minus_low, high, nan > 0, size, name in outputs)
                found[name].operands = [found[each] for each in self._operands(node) if each in found]
        return {each.place: each for each in found.values() if each.is_reached}

    def on_tensor(self, writer: Writer, place: ScopedName, tensor: Tensor) -> Tensor:
        scope, name = place
        if tensor.dtype not in FLOATS or (scope.fact(name).dtype or tensor.dtype) not in self._watched_types:
            return tensor
        self._watched[tensor.name] = place, tensor.source
        if (stored := scope.stored(name)) and scope.fact(name).constant and scope.fact(name).numbers is None:
            self._of_weights[tensor.name] = _row_of(self.subject.model.weights.blocks(stored))
        else:
            column = self._values(writer, place, tensor)
            figures = [writer.node(op, column) for op in ("ReduceMax", "ReduceMin", "ReduceL1")]
            self._own[writer][tensor.name] = [*figures, writer.node("Shape", column, dtype=TensorProto.INT64)]
        return tensor

    def write_control_flow(
        self, writer: Writer, node: Node, copy: onnx.NodeProto, bodies: Mapping[str, Writer]
    ) -> None:
        if node.op not in ("If", "Loop", "Scan"):
            super().write_control_flow(writer, node, copy, bodies)
            return
        tables = {body: self._table(body) for body in bodies.values()}
        rows = [name for names, _ in tables.values() for name in names]
        for body in tables:  # The rows of the other branch stay blank.
            parts = [table if each is body else _blank(body, len(names)) for each, (names, table) in tables.items()]
            joined = body.node("Concat", *parts, axis=0)
            body.graph.output.append(onnx.helper.make_tensor_value_info(joined.name, _FLOAT, (len(rows), _COLUMNS)))
        table = Tensor(next(writer.names), _FLOAT)
        copy.output.append(table.name)
        for attribute in copy.attribute:
            if attribute.name in ("scan_output_axes", "scan_output_directions"):
                attribute.ints.append(0)
        super().write_control_flow(writer, node, copy, bodies)
        if node.op != "If":  # one table for each iteration, of which there may be none
            blank = writer.reshape(_blank(writer, len(rows)), (1, len(rows), _COLUMNS))
            table = writer.reduce("ReduceMax", writer.node("Concat", table, blank, axis=0), [0], keepdims=0)
        self._nested[writer].append((rows, table))

    def finish(self) -> None:
        self._rows, table = self._table(self.main)
        self.add_output(TABLE, table)

    def _values(self, writer: Writer, place: ScopedName, tensor: Tensor) -> Tensor:
        """The values that count for a tensor's range, as one column. Those of an attention op include its scores."""
        column, (scope, name) = writer.reshape(writer.cast(tensor, _FLOAT), (-1, 1)), place
        if (node := scope.producers.get(name)) is None or name != node.output:
            return column
        scores = scores_of(writer, node, lambda k: self.operand(writer, node, scope, node.input(k), _FLOAT))
        return writer.node("Concat", column, writer.reshape(scores, (-1, 1)), axis=0) if scores else column

    def _table(self, writer: Writer) -> tuple[list[str], Tensor]:
        """Write the table of ranges for one graph, and return the names of its rows and the table.

        The table begins with a blank row, so that it is never empty.
        """
        parts = [([""], _blank(writer, 1)), *self._nested[writer]]
        if own := self._own[writer]:
            columns = zip(*own.values(), strict=True)
            highs, lows, sums, shapes = (writer.node("Concat", *each, axis=0) for each in columns)
            sizes = writer.reduce("ReduceProd", writer.reshape(writer.cast(shapes, _FLOAT), (-1, 2)), [1])
            # A maximum may pass over a NaN, but a sum of magnitudes cannot.
            is_number = writer.node("Greater", sums, writer.constant(-1, _FLOAT), dtype=TensorProto.BOOL)
            nans = writer.cast(writer.node("Not", is_number), _FLOAT)
            parts.append((list(own), writer.node("Concat", highs, writer.node("Neg", lows), nans, sizes, axis=1)))
        table = writer.node("Concat", *(table for _, table in parts), axis=0)
        return [name for names, _ in parts for name in names], table

    def _operands(self, node: Node | None) -> list[str]:
        if node is None:
            return []
        places = [(node.scope, name) for name in node.inputs if name]
        places += [(body, name) for body in node.bodies.values() for name in body.outputs]
        return [self.tensor(*place).name for place in places]


def _row_of(blocks: Iterable[Array]) -> list[float]:
    """The row that `TABLE` would have for a weight."""
    wide = (block.astype(np.float32, copy=False) for block in blocks)
    rows = np.array([(each.max(), -each.min(), each.size) for each in wide], np.float64).reshape(-1, 3)
    high, minus_low = np.fmax.reduce(rows[:, :2], initial=-math.inf)
    return [float(high), float(minus_low), float(np.isnan(rows).any()), float(rows[:, 2].sum())]


def _blank(writer: Writer, rows: int) -> Tensor:
    return writer.constant(np.full((rows, _COLUMNS), -math.inf), _FLOAT)
