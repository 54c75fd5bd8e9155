"""Put into words which elements of a norm's input share their statistics, and what each axis stands for."""

import math

from normviz.families.norms.lrn import Lrn
from normviz.families.norms.meaning import Kind, Meaning
from normviz.families.norms.norm import Norm
from normviz.graph.layout import Axis, Factor, Layout, flat, reshaped, size_of
from normviz.render.lesson.chain import Chain
from normviz.render.lesson.example import Example
from normviz.render.lesson.formula import Operand, Step, axes_text
from normviz.render.lesson.layouts import Layouts
from normviz.render.lesson.miniature import ByFactors
from normviz.render.numbers import counted, shape_text

_BY_CHANNEL = (Kind.GROUP, Kind.INSTANCE, Lrn.kind)
_IMAGE = "sample", "channel", "position"


def frame(chain: Chain, layouts: Layouts, meaning: Meaning) -> Layout:
    """The layout in which the op of the meaning sees the input."""
    layout = layouts.of[chain.input]
    for step in meaning.before:
        if step.op == "Transpose":
            layout = tuple(layout[axis] for axis in step.argument)
        elif step.op == "Reshape":
            layout = reshaped(layout, chain.finding.end.result.shape or ()) or layout
    return layout


def _names_of_factors(chain: Chain, layouts: Layouts) -> dict[Factor, str]:
    """A name such as "channel" for each factor of the input's axes, where the op's definition or custom gives one."""
    finding, layout = chain.finding, layouts.of[chain.input]
    group = layouts.gathered_by(chain.grouping)
    if finding.scope.fact(finding.x).is_fixed:
        return {}
    if finding.kind in _BY_CHANNEL:
        seen = frame(chain, layouts, finding.meaning) if isinstance(finding, Norm) else layout
        found = {factor: _IMAGE[min(axis, 2)] for axis, factors in enumerate(seen) for factor in factors}
        if len(seen) > 1 and len(seen[1]) > 1 and group.intersection(seen[1]):
            found |= {factor: "channel in group" if factor in group else "group" for factor in seen[1]}
        return found
    names = _customary(chain, layouts)
    return {factor: name for name, factors in zip(names, layout, strict=False) for factor in factors if name}


def what_a_group_is(chain: Chain, layouts: Layouts | None) -> str:
    finding = chain.finding
    if not chain.grouping:
        return ""
    plain = None
    if layouts and not finding.scope.fact(finding.x).is_fixed:
        if isinstance(finding, Norm) and finding.kind in _BY_CHANNEL and not finding.refusal:
            plain = _of_channels(chain, layouts, finding.meaning)
        else:
            plain = _of_custom(chain, layouts)
    return f"The numbers that share their statistics make a group, which is {plain or _of_axes(chain, layouts)}."


def group_size(example: Example) -> str:
    """What one group of a tiny tensor holds, such as "2 channels at 3 positions", or "" if its axes have no names."""
    chain, miniature = example.chain, example.miniature
    if not isinstance(miniature, ByFactors):
        return ""
    names, sizes = _names_of_factors(chain, miniature.layouts), miniature.sizes
    group = [factor for factor in miniature.layouts.gathered_by(chain.grouping) if sizes[factor] > 1]
    nouns = {factor: names.get(factor, "").removesuffix(" in group") for factor in group}
    counts = {noun: math.prod(sizes[each] for each in group if nouns[each] == noun) for noun in sorted(nouns.values())}
    is_named = counts.keys() <= {"channel", "position", "feature"}
    return " at ".join(counted(count, noun) for noun, count in counts.items()) if is_named else ""


def _customary(chain: Chain, layouts: Layouts) -> tuple[str, ...]:
    layout, group = layouts.of[chain.input], layouts.gathered_by(chain.grouping)
    if not group:
        return ()
    if group == set(layout[-1]):
        return ("sample", "token", "feature") if len(layout) == 3 else (*[""] * (len(layout) - 1), "feature")
    if len(layout) == 4 and group == set(layout[1]):
        return "sample", "channel", "position", "position"
    return ()


def _of_custom(chain: Chain, layouts: Layouts) -> str | None:
    names, count = _customary(chain, layouts), size_of(layouts.gathered_by(chain.grouping))
    if "token" in names:
        return f"one token's {count} features, if we read the axes as a transformer does: sample, token, feature"
    if "channel" in names:
        return f"the {count} channels at one position of one sample, if we read the axes as those of images"
    return f"one vector of {count} features, along the last axis" if names else None


def _of_channels(chain: Chain, layouts: Layouts, meaning: Meaning) -> str:
    layout = frame(chain, layouts, meaning)
    channels = size_of(layout[1])
    each = size_of(layouts.gathered_by(chain.grouping).intersection(layout[1]))
    where = ", at every position" if flat(layout[2:]) else ""
    if each == 1:
        return f"one channel of one sample{where}"
    if each == channels:
        return f"all {channels} channels of one sample{where}"
    groups = counted(int(meaning.attributes["num_groups"]), "group")
    return f"{each} neighbouring channels of one sample{where}. The {channels} channels make {groups}"


def _of_axes(chain: Chain, layouts: Layouts | None) -> str:
    if layouts:
        group = layouts.gathered_by(chain.grouping)
        axes = tuple(sorted({factor.axis for factor in group}))
        if axes and group == set(flat(layouts.of[chain.input][axis] for axis in axes)):
            return f"{size_of(group)} numbers: all along {axes_text(axes)}, at one index of the others"
    first = chain.grouping[0]
    source = next(step for step in chain.steps if first in step.calls).sources[0]
    more = ", and further along the axes that later steps reduce" if len(chain.grouping) > 1 else ""
    where = "" if source.shape == chain.input.shape else f", once the shape is {shape_text(source.shape)}"
    return f"all that lies along {axes_text(first.axes)}{where}{more}"


def axis_names(example: Example, part: Step | Operand) -> list[str]:
    """What each axis of a tiny tensor stands for, as far as that is known."""
    chain, miniature = example.chain, example.miniature
    if not isinstance(miniature, ByFactors):
        is_image = part is chain.input or (part is chain.result and chain.result.shape == chain.input.shape)
        return ["sample", "channel"] if is_image and chain.finding.kind == Kind.GROUP else []
    known = _names_of_factors(chain, miniature.layouts)

    def role(axis: Axis) -> str:
        names = list(dict.fromkeys(known.get(factor, "") for factor in axis if miniature.sizes[factor] > 1))
        joined = " × ".join(names).replace("group × channel in group", "channel")
        return "" if "" in names else joined

    return list(map(role, miniature.layouts.of.get(part, ())))
