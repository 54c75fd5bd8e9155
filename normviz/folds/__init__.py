"""From a `Norm` and a target to the nodes that replace it."""

from normviz.folds import clip, group_norm, instance_norm, layer_norm, lp_norm, lrn, ort_cpu, rms_norm
from normviz.folds.builder import Fold
from normviz.recognize.finding import Kind, Norm

_STANDARD: dict[Kind, Fold] = {
    Kind.GROUP: group_norm.FOLD,
    Kind.LAYER: layer_norm.FOLD,
    Kind.RMS: rms_norm.FOLD,
    Kind.INSTANCE: instance_norm.FOLD,
    Kind.LP: lp_norm.FOLD,
    Kind.LRN: lrn.FOLD,
    Kind.CLIP: clip.FOLD,
}

TARGETS = {"standard": _STANDARD, "ort-cpu": _STANDARD | ort_cpu.FOLDS}


def has_form(norm: Norm, target: str) -> bool:
    """Whether the nodes are already what the target asks for."""
    if norm.anchor.op != norm.kind:
        return target == "ort-cpu" and norm.anchor.op == "LayerNormalization"
    if target == "standard":
        return True
    return norm.kind == Kind.LRN and norm.end.result.rank == 4 and norm.attributes["size"] % 2 == 1
