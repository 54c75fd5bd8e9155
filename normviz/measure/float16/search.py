"""Which of the suspected faults do harm, found by running the model with some of them in float32."""

from collections.abc import Callable, Sequence

from normviz.measure.float16.faults import Fault
from normviz.measure.options import TOLERANCES

_MAX_RUNS = 24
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
