"""The sentences that tell the reader of a lesson what the proof of a norm checked, with the values it found."""

from collections.abc import Iterator

from normviz.families.norms.interpreter.algebra import Spread
from normviz.families.norms.lesson.common import of_one_node
from normviz.families.norms.lesson.meanings import interpreter_of, spread_of
from normviz.families.norms.meaning import Kind, Meaning
from normviz.families.norms.norm import Norm
from normviz.graph.layout import Layout, size_of
from normviz.graph.sizes import describe
from normviz.render.lesson.formula import axes_text
from normviz.render.numbers import counted, short


def checks(norm: Norm) -> Iterator[str]:
    if norm.is_op:
        yield of_one_node(norm.anchor)
    elif (interpreter := interpreter_of(norm)) and (spread := spread_of(interpreter)):
        yield from _of_statistics(norm.meaning, spread, interpreter.layout)


def _of_statistics(meaning: Meaning, spread: Spread, layout: Layout) -> Iterator[str]:
    touched = sorted({factor.axis for factor in spread.group})
    whole = tuple(axis for axis in touched if spread.group.issuperset(layout[axis]))
    parts = [f"a part of axis {axis}" for axis in touched if axis not in whole]
    axes = " and ".join([axes_text(whole), *parts] if whole else parts)
    taken = "The mean and the variance are" if spread.centred else "The statistic is"
    count = counted(size, "element") if isinstance(size := size_of(spread.group), int) else "elements"
    yield f"{taken} taken over one and the same group of {count}, along {axes} of the input."
    if meaning.kind == Kind.GROUP:
        yield _of_channels(int(meaning.attributes["num_groups"]), *meaning.parameters["scale"].shape)
    if meaning.kind != Kind.LP:
        yield f"Epsilon is one constant under the root: {short(spread.epsilon, 3)}."
        shape = describe(meaning.parameters["scale"].shape)
        yield f"The scale and bias change only along axes that the op scales, and fit its shape {shape}."
    yield "Every element ends where it began, for all the sizes that the model allows."
    yield "Nothing outside needs a tensor that the fold removes."


def _of_channels(groups: int, channels: int) -> str:
    if groups == channels:
        return "Each channel is a group of its own, for each sample."
    if groups == 1:
        return f"All {channels} channels are one group, for each sample."
    return f"The {channels} channels fall into {groups} groups of {channels // groups} neighbours, for each sample."
