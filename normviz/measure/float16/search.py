"""Which of the suspected faults do harm, found by running the model with some of them in float32."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from normviz.graph.index import Node
from normviz.measure.float16.faults import Fault
from normviz.measure.options import TOLERANCES
from normviz.measure.running.variants.watched import Range

_MAX_RUNS = 24
_MAX_STEPS = 6
_HELPS = 4


def harmful(
    certain: Sequence[Fault], suspects: Sequence[Fault], error: Callable[[Sequence[Fault]], float]
) -> list[Fault]:
    """`error` is that of the outputs with these faults avoided. If the runs give out, the remaining suspects stay."""
    if not suspects or (without := error(certain)) <= TOLERANCES["float16"]:
        return []
    best = error([*certain, *suspects])
    goal = max(TOLERANCES["float16"], 2 * best)
    if not _HELPS * best < without:
        return []
    runs_left = _MAX_RUNS

    def needed(avoided: list[Fault], group: Sequence[Fault]) -> list[Fault]:
        """The least of `group` that reaches the goal beside `avoided`. All of it does."""
        nonlocal runs_left
        runs_left -= 1
        if runs_left >= 0 and error(avoided) <= goal:
            return []
        if runs_left < 0 or len(group) == 1:
            return list(group)
        early, late = group[: len(group) // 2], group[len(group) // 2 :]
        of_late = needed([*avoided, *early], late)
        return [*needed([*avoided, *of_late], early), *of_late]

    return needed(list(certain), suspects)


def with_its_causes(fault: Fault, origin: Range, error: Callable[[Fault], float]) -> Fault:
    """With as many steps before it in float32 as it takes, since the digits may have been lost there."""
    layer, nodes, tried = [origin], set[Node](), []
    for _ in range(_MAX_STEPS):
        nodes |= {each.node for each in layer if each.node}
        tried.append(replace(fault, nodes=set(nodes)))
        if error(tried[-1]) <= TOLERANCES["float16"]:
            break
        layer = list({operand: None for each in layer for operand in each.operands})
    return min(tried, key=error)
