"""Where the ops of a form go wrong on a large mean or an empty tensor, and what the user is told of that."""

from collections.abc import Iterable

from normviz.families.norms.meaning import Kind
from normviz.families.norms.norm import Norm
from normviz.graph.sizes import Size, split
from normviz.providers.catalogue import installed_runtime
from normviz.rewrite.finding import Finding
from normviz.rewrite.refusal import Code, Refusal

CENTRED_FIRST = "ONNX Runtime's LayerNormalization gets that wrong before version 1.27, so the mean is subtracted first"
"""The reason why a form subtracts the mean before a LayerNormalization. It follows the text of `Norm.large_mean`."""


def has_one_pass_layer_norm() -> bool:
    """Whether the installed ONNX Runtime takes LayerNormalization's variance in one pass, whatever its stash_type."""
    return installed_runtime() < (1, 27)


def of_large_mean(finding: Norm) -> Refusal | None:
    """The refusal for a kernel that takes the variance in one pass, or None if no large mean can reach the norm."""
    if not finding.large_mean:
        return None
    reason = "This form takes its variance in one pass on ONNX Runtime, and then gives wrong values or NaN."
    return Refusal(Code.LARGE_MEAN, finding.anchor, f"{finding.large_mean} {reason}")


def of_padding(finding: Finding) -> str:
    return (
        f"'{finding.x}' may be empty, and the chain takes that. This form would not, so it pads an empty tensor and "
        "takes the padding off again. Fix the sizes with shapes= to do without those nodes."
    )


def op_fails_on_empty(finding: Norm, kind: Kind) -> bool:
    """Whether ONNX Runtime's op of this kind would fail on an empty tensor that the original model takes."""
    shape = finding.formula_shape or ()
    if kind in (Kind.LAYER, Kind.RMS):
        return _may_be_empty(finding, shape[int(finding.meaning.attributes["axis"]) :])
    return kind == Kind.GROUP and bool(finding.empty_sizes)


def reshape_fails_on_empty(finding: Norm) -> bool:
    """Whether a Reshape around the op would fail on an empty tensor, for which the -1 in its shape is ambiguous."""
    steps = (*finding.meaning.before, *finding.meaning.after)
    targets = (step.argument for step in steps if step.op == "Reshape" and -1 in step.argument)
    shape = finding.end.result.shape or ()
    copied = (size for target in targets for size, entry in zip(shape, target, strict=False) if entry == 0)
    return _may_be_empty(finding, copied)


def _may_be_empty(finding: Norm, sizes: Iterable[Size]) -> bool:
    return any(unknown in finding.empty_sizes for size in sizes for unknown in split(size)[1])
