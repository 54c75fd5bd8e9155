"""Which passes of the runtime's optimizer make a default session go wrong."""

from collections.abc import Callable
from dataclasses import replace

from normviz.measure.locating.cure import least_cure
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.session import stage

_RULES = (
    *("CastElimination", "ClipQuantRewrite", "ConvAddFusion", "ConvBNFusion", "ConvMulFusion", "DivMulFusion"),
    *("EliminateDropout", "EliminateIdentity", "EliminateSlice", "ExpandElimination", "FuseReluClip", "GemmSumFusion"),
    *("GemmTransposeFusion", "MatMul_BatchNormalization_Fusion", "NoopElimination", "NotWhereFusion", "Pad_Fusion"),
    *("PreShapeNodeElimination", "ReluQuantRewrite", "UnsqueezeElimination"),
)
"""The rewrite rules that the runtime logs as one pass, but that are switched off one by one."""
_MAX_ROUNDS = 3


def passes_to_blame(model: ModelRun, is_wrong: Callable[[ModelRun], bool]) -> tuple[str, ...]:
    """The fewest optimizer passes that must be switched off for the run to be right, or none if that does not help."""
    model.runtime.job.progress("Switching off the passes of the runtime's optimizer")

    def without(passes: tuple[str, ...]) -> ModelRun:
        return replace(model, run=replace(model.run, disabled=passes))

    staged, active = stage(model.runtime, model.subject, model.run), tuple[str, ...]()
    for _ in range(_MAX_ROUNDS):  # With one pass off, a later one may do the same.
        logged = model.runtime.optimizer_passes(staged, without(active).run)
        if not (further := [name for name in logged if name not in active and "RuleBased" not in name]):
            break
        active = (*active, *further)
    return tuple(least_cure([*active, *_RULES], lambda some: float(is_wrong(without(tuple(some)))), 0))
