"""What the forms of a statistical norm share: its meaning, its reference, and its hazards."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping
from typing import ClassVar

from normviz.families.norms.forms.builder import NormBuilder
from normviz.families.norms.forms.caveats import ONE_PASS, caveats_of, of_transposes
from normviz.families.norms.forms.hazards import of_large_mean, of_padding, reshape_fails_on_empty
from normviz.families.norms.meaning import Kind, Meaning
from normviz.families.norms.norm import Norm
from normviz.families.norms.reference import reference, statistics, with_addends
from normviz.files.weights import Array
from normviz.graph.loaded import LoadedModel
from normviz.graph.opset import OLDEST
from normviz.graph.patch import Namer, Patch
from normviz.rewrite.builder import PADDING_OPSET
from normviz.rewrite.finding import Finding
from normviz.rewrite.form import Form
from normviz.rewrite.reasons import of_empty_input
from normviz.rewrite.refusal import Refusal

_NATIVE_OPS = frozenset(Kind)


class NormForm(Form):
    """One way to write a `Norm`."""

    finding: Norm
    writes_statistics: ClassVar[bool] = False
    """Whether the form can give the mean and the inverse deviation too. If not, it fits no norm that needs them."""

    @abstractmethod
    def write(self, builder: NormBuilder) -> None:
        """Add the new nodes, and give the builder each of `outputs`."""

    @classmethod
    def applies_to(cls, finding: Finding) -> bool:
        return isinstance(finding, Norm) and (cls.writes_statistics or not finding.meaning.statistics)

    @property
    def meaning(self) -> Meaning:
        """The meaning that the form writes. It is the finding's own, unless the form writes it as an InstanceNorm."""
        return self.finding.meaning

    @property
    def pads(self) -> bool:
        """Whether the form pads an empty input, on which its ops would fail. It is passed to `NormBuilder.enter`."""
        return False

    @property
    def lowest_opset(self) -> int:
        return PADDING_OPSET if self.pads else OLDEST

    def reference(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        meaning = self.meaning
        x = with_addends(meaning, feeds[self.finding.x], feeds)
        return {self.finding.end.output: reference(meaning, x, feeds), **statistics(meaning, x), meaning.total: x}

    @property
    def hazard(self) -> Refusal | None:
        if reshape_fails_on_empty(self.finding):
            return of_empty_input(self.finding)
        return of_large_mean(self.finding) if self.is_one_pass else None

    @property
    def data_inputs(self) -> list[str]:
        return [self.inputs[0], *(addend.name for addend in self.meaning.addends)]

    @property
    def result(self) -> str:
        lesser = {self.meaning.total, *(statistic.name for statistic in self.meaning.statistics)}
        return max(reversed(self.outputs), key=lambda name: name not in lesser)

    @property
    def kind(self) -> str:
        return self._listed_meaning.kind.value

    @property
    def particulars(self) -> str:
        return self._listed_meaning.particulars

    @property
    def caveats(self) -> list[str]:
        sentences = list(caveats_of(self.finding, self.meaning, self.neighbours))
        if not self.provider:  # A provider's own kernels have a layout of their own.
            sentences += of_transposes(self.meaning)
        if self.pads:
            sentences.append(of_padding(self.finding))
        if self.is_one_pass and not self.hazard:
            sentences.append(ONE_PASS)
        return sorted([*sentences, *super().caveats], key=lambda each: each != self.finding.deviation)

    @property
    def likeness(self) -> Hashable:
        finding = self.finding
        proof = finding if self.neighbours else finding.template or finding
        return type(self), proof, self.pads, not finding.large_mean

    def patch(self, loaded: LoadedModel, opset: int, name: Namer) -> Patch:
        builder = NormBuilder(loaded, self.finding, opset, name, self.meaning)
        self.write(builder)
        return builder.finish(self.domains)

    @property
    def _listed_meaning(self) -> Meaning:
        """The meaning under whose kind and particulars the match is listed.

        A chain of basic ops is listed as what its form writes, and a chain around a native op as what it was found as.
        """
        return self.finding.meaning if self.finding.anchor.op in _NATIVE_OPS else self.meaning
