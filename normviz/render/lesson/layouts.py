"""The layout of each part of a chain's formulas: which factors of the input lie in each of its axes.

`graph/layout.py` defines factors and layouts. The norms' interpreter tracks layouts too, but stops at the first fault.
This module goes on for as long as the elements can be followed.
"""

from contextlib import suppress

from normviz.graph.layout import Group, Layout, broadcast, flat, reshaped, size_of, with_factors
from normviz.graph.sizes import Shape, Symbolic
from normviz.render.lesson.chain import Chain
from normviz.render.lesson.formula import GATHERING, REDUCTIONS, Call, Expression, Operand, Step


class _LostError(Exception):
    """The elements cannot be followed, as when a Reshape cuts across factors or different factors meet in one axis."""


def layouts_of(chain: Chain) -> "Layouts | None":
    if chain.input.shape is not None:
        with suppress(_LostError):
            return with_factors(chain.input.shape, lambda layout: Layouts(chain, layout))
    return None


class Layouts:
    """The layout of each step, call and operand of a chain. Padding does not change a layout."""

    def __init__(self, chain: Chain, layout: Layout) -> None:
        self.factors = flat(layout)
        self.of: dict[Expression, Layout] = {chain.input: layout}
        self._frames = [layout]
        """Earlier layouts, in which to look up the factors of a reduced axis when it is broadcast again."""
        for step in chain.steps[1:]:
            if step.formula is None or step.shape is None or (found := self._visit(step.formula)) is None:
                raise _LostError
            self.of[step] = found

    def gathered_by(self, calls: list[Call]) -> Group:
        """The factors along which these calls reduce, or slide a window."""
        gathering = (made for made in calls if made.function in GATHERING)
        return frozenset(flat(self.of[made.operands[0]][axis] for made in gathering for axis in made.axes))

    def _visit(self, expression: Expression) -> Layout | None:
        """Record and return the layout of an expression, or return None if it does not come from the input."""
        if not isinstance(expression, Call):
            return self.of[expression] if isinstance(expression, Step) else None
        layouts = [layout for layout in map(self._visit, expression.operands) if layout is not None]
        if not layouts:
            return None
        self.of[expression] = self._result(expression, layouts)
        return self.of[expression]

    def _result(self, made: Call, layouts: list[Layout]) -> Layout:
        first = layouts[0]
        if made.function in REDUCTIONS:
            self._frames.insert(-1, first)
            return tuple(() if axis in made.axes else factors for axis, factors in enumerate(first))
        if made.function == "transpose":
            return tuple(first[axis] for axis in made.axes)
        if made.function in ("reshape", "along"):
            return _reshaped(made, first)
        if made.function == "expand":
            return self._aligned(first, made.shape)[0]
        return self._elementwise(made, layouts)

    def _elementwise(self, made: Call, layouts: list[Layout]) -> Layout:
        result: Layout = ()
        for layout in layouts:
            if (merged := broadcast(result, layout)) is None:
                raise _LostError
            result = merged
        for operand in made.operands:
            if isinstance(operand, Operand):
                result, self.of[operand] = self._aligned(result, operand.fact.shape)
            elif isinstance(operand, Call) and operand.function == "along" and operand not in self.of:
                result, own = self._aligned(result, operand.shape)
                self.of[operand.operands[0]] = tuple(own[axis] for axis in operand.axes)
        return result

    def _aligned(self, layout: Layout, shape: Shape | None) -> tuple[Layout, Layout]:
        """Broadcast a layout with a tensor from outside the chain. Return the result's layout and that tensor's."""
        if shape is None:
            raise _LostError
        axes = [*[()] * (len(shape) - len(layout)), *layout]
        for back in (back for back in range(-len(shape), 0) if shape[back] != 1):
            if axes[back] and isinstance(shape[back], Symbolic):
                continue  # A dynamic size may be 1 at run time, but it may as well be the axis's own size.
            earlier = (frame[back] for frame in self._frames if len(frame) >= -back)
            options = [axes[back]] if axes[back] else [axis for axis in earlier if set(axis).isdisjoint(flat(axes))]
            if not (fitting := [axis for axis in options if size_of(axis) == shape[back]]):
                raise _LostError
            axes[back] = fitting[0]
        return tuple(axes), tuple(axes[back] if shape[back] != 1 else () for back in range(-len(shape), 0))


def _reshaped(made: Call, layout: Layout) -> Layout:
    source, shape = made.operands[0], made.shape
    if shape is None:
        raise _LostError
    before = [size for size in source.shape or () if size != 1] if isinstance(source, Step) else None
    axes = [axis for axis in layout if axis]
    # Where only axes of size 1 come and go, the other axes keep their factors, even if they have been padded.
    if before == [size for size in shape if size != 1] and len(before or ()) == len(axes):
        return tuple(() if size == 1 else axes.pop(0) for size in shape)
    if (result := reshaped(layout, shape)) is None:
        raise _LostError
    return result
