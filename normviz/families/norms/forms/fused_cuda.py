"""The form `fused-cuda`: one of ONNX Runtime's own kernels for a norm and the nodes beside it."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto

from normviz.families.cuda_form import CudaForm
from normviz.families.norms.forms.builder import NormBuilder
from normviz.families.norms.forms.form import NormForm
from normviz.families.norms.forms.hazards import op_fails_on_empty
from normviz.families.norms.forms.neighbours import Residual, residual_before, silu_after
from normviz.families.norms.meaning import Kind, OuterOp, merged
from normviz.families.norms.reference import largest_offset, reference, silu
from normviz.files.weights import Array
from normviz.graph.index import Node
from normviz.graph.sizes import Shape


class _Fused(NormForm, CudaForm):
    """The base of the fused CUDA forms, which may absorb the Add before the norm and output its sum too.

    The kernels of the centred norms take the variance in one pass.
    """

    name = "fused-cuda"

    @property
    @abstractmethod
    def residual(self) -> Residual | None:
        """The Add before the norm that the kernel absorbs, if there is one."""

    @property
    def is_one_pass(self) -> bool:
        return self.finding.kind != Kind.RMS

    @property
    def taken_in(self) -> Mapping[str, str]:
        why = "The Add before it has operands whose shapes suit the kernel, which gives the sum too where that is read."
        return {"Add": why} if self.residual else {}

    @cached_property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys([*self.data_inputs, *self.meaning.tensors]))

    @property
    def data_inputs(self) -> list[str]:
        return [self.residual.x, self.residual.skip] if self.residual else [self.finding.x]

    def reference(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        total = self._total(feeds)
        return {self.finding.x: total, self.finding.end.output: reference(self.meaning, total, feeds)}

    def largest_offset(self, feeds: Mapping[str, Array]) -> float:
        return largest_offset(self.meaning, self._total(feeds))

    def _total(self, feeds: Mapping[str, Array]) -> Array:
        return np.asarray(sum(feeds[name].astype(np.float64) for name in self.data_inputs))


class FusedGroupNorm(_Fused):
    """y = SiLU(GroupNorm(x + skip)), as `com.microsoft` GroupNorm or SkipGroupNorm. Every opset has it.

    It fits every GroupNorm. The kernel takes [N, H, W, C] and float32 weights, so it stands between Transposes, and
    for other ranks between Reshapes. It takes in a SiLU that alone reads the result, and an Add of a tensor that
    provably has the shape of x, or one value for each channel.
    """

    @property
    def op(self) -> str:
        return "com.microsoft::SkipGroupNorm" if self.residual else "com.microsoft::GroupNorm"

    @property
    def summary(self) -> str:
        parts = (part for part in ("Add", "GroupNorm", "SiLU") if part == "GroupNorm" or part in self.taken_in)
        return f"{' + '.join(parts)} in one CUDA kernel"

    def fits(self) -> bool:
        return self.finding.kind == Kind.GROUP and self.finding.formula_rank is not None

    @property
    def pads(self) -> bool:
        """Whether the form pads an input that may be empty, since a CUDA kernel cannot be launched on no elements."""
        return op_fails_on_empty(self.finding, Kind.GROUP)

    @cached_property
    def residual(self) -> Residual | None:
        is_only_transposed = all(step.op == "Transpose" for step in self.meaning.before)
        return residual_before(self.finding, self._is_per_channel) if is_only_transposed and not self.pads else None

    @cached_property
    def neighbours(self) -> tuple[Node, ...]:
        return (*self.residual.nodes, *self._silu) if self.residual else self._silu

    @property
    def taken_in(self) -> Mapping[str, str]:
        why = "The result y is read only by y · sigmoid(y), which is SiLU."
        return {**super().taken_in, **({"SiLU": why} if self._silu else {})}

    def write(self, builder: NormBuilder) -> None:
        x, *skip = (builder.steps(builder.outer(name), self._inward) for name in self.data_inputs)
        x = builder.padded(x, self._rank) if self.pads else x
        operands = self._as_image(builder, x), *builder.parameters(TensorProto.FLOAT)
        given = self.meaning.attributes
        attributes = {"groups": given["num_groups"], "epsilon": given["epsilon"], "activation": int(bool(self._silu))}
        gives_total = self.finding.x in self.outputs
        skip = [self._for_each_sample(builder, self._as_image(builder, each), x) for each in skip]
        y, *total = builder.node_with_outputs(2 if gives_total else 1, self.op, *operands, *skip, **attributes)
        y = builder.unpadded(self._shaped_like(builder, y, x))
        y = builder.steps(y, merged(self._to_channels_first, *self.meaning.after))
        builder.output(builder.with_gain(y), self._result)
        if gives_total:
            back = merged(*(step.undone() for step in reversed(self._inward)))
            builder.output(builder.steps(self._shaped_like(builder, total[0], x), back), self.finding.x)

    def reference(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        found = super().reference(feeds)
        return found | {self._result: silu(found[self.finding.end.output])} if self._silu else found

    @cached_property
    def _silu(self) -> tuple[Node, ...]:
        return silu_after(self.finding) if self.meaning.gain is None else ()

    @property
    def _result(self) -> str:
        return self._silu[-1].output if self._silu else self.finding.end.output

    @property
    def _rank(self) -> int:
        return self.finding.formula_rank or 0

    @property
    def _to_channels_first(self) -> OuterOp:
        return OuterOp("Transpose", (0, self._rank - 1, *range(1, self._rank - 1)))

    @property
    def _inward(self) -> tuple[OuterOp, ...]:
        """The steps from the model's tensor to one with the channels last. It is empty if they are last already."""
        return merged(*self.meaning.before, self._to_channels_first.undone())

    def _is_per_channel(self, shape: Shape, total: Shape) -> bool:
        order = next((step.argument for step in self._inward), range(self._rank))
        return [shape[axis] for axis in order[1:]] == [*[1] * (self._rank - 2), total[order[-1]]]

    def _for_each_sample(self, builder: NormBuilder, skip: gs.Tensor, x: gs.Tensor) -> gs.Tensor:
        """The skip, expanded to the batch size of `x`. An Add would broadcast a batch of 1, and the kernel does not."""
        if len({(self.finding.scope.fact(name).shape or ())[0] for name in self.data_inputs}) == 1:
            return skip
        batch = builder.node("Gather", builder.node("Shape", x), builder.sizes([0]))
        return builder.node("Expand", skip, builder.node("Concat", batch, builder.sizes([1, 1, 1]), axis=0))

    def _as_image(self, builder: NormBuilder, x: gs.Tensor) -> gs.Tensor:
        (channels,) = self.meaning.parameters["scale"].shape or (-1,)
        shape = {2: (0, 1, 1, channels), 3: (0, 0, 1, channels)}.get(self._rank, (0, 0, -1, channels))
        return x if self._rank == 4 else builder.reshape(x, shape)

    def _shaped_like(self, builder: NormBuilder, image: gs.Tensor, x: gs.Tensor) -> gs.Tensor:
        if self._rank < 4:
            return builder.reshape(image, [0] * (self._rank - 1) + [-1])
        return image if self._rank == 4 else builder.node("Reshape", image, builder.node("Shape", x))


class FusedWithoutAdd(FusedGroupNorm):
    """The fused GroupNorm kernel with the Add before it left outside.

    It fits where `fused-cuda` would absorb an Add, and is needed because two norms may read the same Add.
    """

    name = "fused-no-add"

    @cached_property
    def residual(self) -> None:
        return None

    def fits(self) -> bool:
        return super().fits() and FusedGroupNorm(self.finding).residual is not None


class FusedLastAxis(_Fused):
    """y = norm(x + skip), as SkipLayerNormalization or SkipSimplifiedLayerNormalization. Every opset has it.

    It fits a LayerNorm or RMSNorm over the last of three axes, whose input is the sum of two tensors that provably
    have one shape.
    """

    @property
    def op(self) -> str:
        return f"com.microsoft::Skip{'Simplified' if self.finding.kind == Kind.RMS else ''}LayerNormalization"

    @property
    def summary(self) -> str:
        return f"Add + {self.finding.kind.removesuffix('alization')} in one kernel"

    def fits(self) -> bool:
        meaning, shape = self.meaning, self.finding.scope.fact(self.finding.x).shape
        if meaning.kind not in (Kind.LAYER, Kind.RMS) or meaning.attributes["axis"] != -1 or meaning.before:
            return False
        has_vectors = shape is not None and all(each.shape == shape[-1:] for each in meaning.parameters.values())
        return self.finding.formula_rank == 3 and has_vectors and self.residual is not None

    @cached_property
    def residual(self) -> Residual | None:
        return residual_before(self.finding)

    @property
    def neighbours(self) -> tuple[Node, ...]:
        return self.residual.nodes if self.residual else ()

    @property
    def caveats(self) -> list[str]:
        overflow = (
            "Before June 2026, ONNX Runtime's CUDA kernel summed the squares in float16. It then gives zeros or NaN "
            "once the root mean square passes 256, unless enable_skip_layer_norm_strict_mode is set."
        )
        return [*([overflow] if self.finding.dtype == TensorProto.FLOAT16 else []), *super().caveats]

    def write(self, builder: NormBuilder) -> None:
        operands = *map(builder.outer, self.data_inputs), *builder.parameters()
        gives_total = self.finding.x in self.outputs
        wanted = [True, False, False, True] if gives_total else [True]  # Outputs 1 and 2 are the statistics.
        y, *total = builder.node_with_outputs(wanted, self.op, *operands, epsilon=self.meaning.attributes["epsilon"])
        builder.output(builder.leave(y))
        if gives_total:
            builder.output(total[0], self.finding.x)
