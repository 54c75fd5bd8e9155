"""Sizes for the nodes of a definition: numbers where they are known, and nodes that compute them where not."""

from normviz.graph.passes.draft import Draft

Length = int | str
"""A size as a number, or as the name of an int64 tensor whose one element it is."""


class Lengths:
    """Arithmetic on sizes for a draft. It gives numbers where it can, and otherwise adds nodes that compute them."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def of(self, position: int, axis: int) -> Length:
        """The size of one axis of the node's input at that position."""
        node = self._draft.node
        if (shape := node.fact(position).shape) and isinstance(size := shape[axis], int):
            return size
        return self._draft.before("Gather", self._draft.before("Shape", node.input(position)), self.vector(axis))

    def product(self, first: Length, second: Length) -> Length:
        if isinstance(first, int) and isinstance(second, int):
            return first * second
        return self._draft.before("Mul", self.vector(first), self.vector(second))

    def quotient(self, first: Length, second: Length) -> Length:
        if isinstance(first, int) and isinstance(second, int):
            return first // second
        return self._draft.before("Div", self.vector(first), self.vector(second))

    def vector(self, *sizes: Length) -> str:
        if not any(isinstance(size, str) for size in sizes):
            return self._draft.constant("sizes", sizes)
        parts = [size if isinstance(size, str) else self.vector(size) for size in sizes]
        return parts[0] if len(parts) == 1 else self._draft.before("Concat", *parts, axis=0)

    def count_to(self, size: Length) -> str:
        """The vector 0, 1, …, size − 1."""
        draft = self._draft
        limit = draft.before("Squeeze", self.vector(size), self.vector(0))
        return draft.before("Range", draft.constant("zero", 0), limit, draft.constant("one", 1))
