"""The forms `rescale` and `float32`. Neither has a patch: each tells the passes of the conversion what to do."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property

from normviz.families.float16.finding import Fragile
from normviz.graph.auxiliary import matrices_of
from normviz.graph.index import Node
from normviz.graph.passes.float16.streams import Stream
from normviz.graph.sizes import static
from normviz.measure.converting.place import FLOAT32, RESCALE, Problem
from normviz.measure.converting.remedies import Located
from normviz.render.numbers import counted, in_millions, power_of_two
from normviz.rewrite.builder import Builder
from normviz.rewrite.form import Form, Trust


class Remedy(Form):
    """The base of the two remedies. A remedy replaces no node, so it overlaps no fold."""

    finding: Fragile
    finding_type = Fragile

    @property
    def op(self) -> str:
        return self.finding.anchor.op

    def write(self, builder: Builder) -> None:
        """Do nothing, since a remedy adds no nodes of its own."""

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return ()

    @cached_property
    def outputs(self) -> list[str]:
        return []


class Rescale(Remedy):
    """Multiplies some tensors by a power of two. Earlier weights apply it, and norms or later weights remove it."""

    name = RESCALE

    def fits(self) -> bool:
        return bool(self.power) and self.finding.why_not_rescaled is None

    @property
    def power(self) -> int:
        return self.finding.place.power

    @property
    def stream(self) -> Stream:
        return self.finding.located.stream

    @property
    def trust(self) -> Trust:
        return "proved"

    @property
    def summary(self) -> str:
        return f"{counted(len(self.stream.tensors), 'tensor')} × {power_of_two(self.power)}"

    @property
    def figures(self) -> Mapping[str, str]:
        return self.finding.figures_in_float16(self.finding.place.value * 2.0**self.power)

    @property
    def caveats(self) -> list[str]:
        exact = (
            f"Multiplying by {power_of_two(self.power)} changes no digit, and the graph proves that the factor is gone "
            "again before any output. The inner tensors of the saved model differ from the original's by that factor."
        )
        return [self.finding.trouble, exact]


class KeepInFloat32(Remedy):
    """Keeps the nodes of the place in float32, with Casts where they meet the nodes in float16."""

    name = FLOAT32

    @property
    def summary(self) -> str:
        return f"{counted(len(self.finding.nodes), 'node')} in float32"

    @property
    def figures(self) -> Mapping[str, str]:
        weights = sum(math.prod(static(fact.shape) or ()) for node in self.finding.nodes for fact in matrices_of(node))
        _, figure, _ = self.finding.figures
        amply = "0" if self.finding.place.problem is Problem.ROUNDING else "ample"
        return {"Type": "float32", figure: amply, "Weights in float32": in_millions(weights) if weights else "none"}

    @property
    def caveats(self) -> list[str]:
        finding = self.finding
        is_of_range = finding.place.problem in (Problem.OVERFLOW, Problem.UNDERFLOW)
        why_not = finding.why_not_rescaled if is_of_range else None
        return [finding.trouble, *([f"It cannot be rescaled, since {why_not}."] if why_not else [])]


def remedies_among(forms: Iterable[Form]) -> dict[Located, str]:
    """The name of the remedy for each place that has one among these forms."""
    return {form.finding.located: form.name for form in forms if isinstance(form, Remedy)}
