"""Note the inputs that may reach a norm although its proof does not cover them, and that some kernels get wrong.

A proof holds in exact arithmetic and for tensors that are not empty. A large mean and an empty tensor are where a
runtime's kernel can still differ from the chain, so each finding says whether the model lets those reach it.
"""

from collections.abc import Sequence
from dataclasses import replace

from normviz.families.norms.large_means import LargeMeans
from normviz.families.norms.norm import Norm
from normviz.graph.emptiness import possibly_zero
from normviz.graph.index import Scope
from normviz.graph.inference.shapes import is_aten_norm
from normviz.graph.sizes import Shape, Unknown, split
from normviz.rewrite.finding import Finding


def with_hazards(main: Scope, norms: Sequence[Norm]) -> dict[Finding, Norm]:
    """For each proved norm among those of a model, a copy with `large_mean` and `empty_sizes` filled in."""
    proved = [norm for norm in norms if not norm.refusal]
    means = LargeMeans(main, proved)
    return {
        norm: replace(
            norm, template=norm.template or norm, large_mean=means.cause_for(norm), empty_sizes=_empty_sizes_of(norm)
        )
        for norm in proved
    }


def _empty_sizes_of(finding: Norm) -> frozenset[Unknown]:
    if is_aten_norm(finding.anchor):
        return frozenset()  # No runtime executes that node, so the original takes no input at all.
    return empty_sizes(finding.scope, finding.formula_shape or ())


def empty_sizes(scope: Scope, shape: Shape) -> frozenset[Unknown]:
    """The dynamic sizes within `shape` that may be 0 in a run of the original model that succeeds."""
    # The height and the width of an input image are taken to be at least 1. PyTorch's GroupNorm chain happens to run
    # on an image without rows, but if a fold had to as well, no model with a dynamic image size could get the bare op.
    sides = {unknown for size in shape[2:] if len(shape) > 3 for unknown in split(size)[1] if unknown.least}
    return possibly_zero(scope, shape) - sides
