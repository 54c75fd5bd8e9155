"""The grids of one example, with their groups, the names of their axes and the model's indices filled in."""

from normviz.render.lesson.example import Example
from normviz.render.lesson.formula import Operand, Step
from normviz.render.lesson.table import Grid


def grid(example: Example, part: Step | Operand) -> Grid:
    values, names = example.value(part), example.chain.lesson.axis_names(example, part)
    return Grid(part.symbol, values, names, example.groups(part), example.miniature.labels(part, values.shape))
