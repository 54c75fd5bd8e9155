"""What every form is: one way to write one finding."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

from normviz.families.norms.forms.caveats import ONE_PASS, caveats_of, deviation, of_transposes
from normviz.families.norms.forms.hazards import of_empty_input, of_large_mean, of_padding, reshape_fails_on_empty
from normviz.families.norms.meaning import Meaning
from normviz.families.norms.reference import reference, statistics, with_addends
from normviz.files.weights import Array
from normviz.graph.edit import capped
from normviz.graph.index import Node
from normviz.graph.liveness import needed_for, removed_with
from normviz.graph.opset import OLDEST
from normviz.rewrite.builder import Builder
from normviz.rewrite.finding import Finding, Refusal

Trust = Literal["proved", "approximate", "measured"]


@dataclass(frozen=True, repr=False)
class Form(ABC):
    """One way to write a match. Get them from `Match.forms`.

    A subclass gives `name`, `op`, `fits` and `write`. The defaults of the rest suit a form that replaces just the
    chain, with standard ops that every opset has.
    """

    finding: Finding
    ceiling: int = 0
    """The opset to which the model is lowered if it is higher, and past which it is not raised. 0 for none."""

    name: ClassVar[str]
    writes_statistics: ClassVar[bool] = False
    """Whether it can give the mean and the inverse deviation too. If not, it fits no finding that needs them."""
    provider: ClassVar[str] = ""
    """The provider for whose own kernels it is written, if any. A run elsewhere does not show what those do."""

    @property
    @abstractmethod
    def op(self) -> str:
        """The op that does the work, by which a target judges the form. Outside the standard domain: domain::op."""

    @abstractmethod
    def fits(self) -> bool:
        """Whether this is a way to write the finding. Nothing else is asked of a form that does not fit."""

    @abstractmethod
    def write(self, builder: Builder) -> None:
        """Add the new nodes, and give the builder each of `outputs`."""

    def is_written(self) -> bool:
        """Whether the model has the finding in this form already."""
        return False

    @property
    def lowest_opset(self) -> int:
        return OLDEST

    @property
    def written_for(self) -> int:
        """The one opset that `write` knows, from which its nodes are converted. 0 if it follows the builder's."""
        return 0

    @property
    def domains(self) -> Mapping[str, int]:
        """The version of each domain that it uses beside the standard one."""
        return {}

    @property
    def meaning(self) -> Meaning:
        """The one of the finding's equal meanings that it writes."""
        return self.finding.meaning

    @property
    def neighbours(self) -> tuple[Node, ...]:
        """Nodes of the chain's graph that it replaces too."""
        return ()

    @property
    def may_overlap(self) -> bool:
        """Whether the form of another finding may remove one of its nodes too."""
        return bool(self.neighbours)

    @property
    def taken_in(self) -> Mapping[str, str]:
        """What those are called, each with a sentence on why it may go."""
        return {}

    def reference(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Each of `outputs` in float64 NumPy. A form with neighbours adds what they compute."""
        meaning = self.meaning
        x = with_addends(meaning, feeds[self.finding.x], feeds)
        return {self.finding.end.output: reference(meaning, x, feeds), **statistics(meaning, x), meaning.total: x}

    @property
    def is_one_pass(self) -> bool:
        """Whether its kernel takes the variance as mean(x²) − μ², which cancels far from zero."""
        return False

    def largest_offset(self, feeds: Mapping[str, Array]) -> float:
        """For such a form, the most deviations by which the mean of any group lies from zero."""
        raise NotImplementedError

    @property
    def hazard(self) -> Refusal | None:
        """Why it may go wrong on an input that the chain takes. Such a form is taken only by name."""
        if reshape_fails_on_empty(self.finding):
            return of_empty_input(self.finding)
        return of_large_mean(self.finding) if self.is_one_pass else None

    @property
    def pads(self) -> bool:
        """Whether it pads an empty input, on which its ops would fail. It says so to `Builder.enter`."""
        return False

    @property
    def data_inputs(self) -> list[str]:
        """Those of `inputs` that are normalized: the data, and what is added to it first."""
        return [self.inputs[0], *(addend.name for addend in self.meaning.addends)]

    @property
    def summary(self) -> str:
        """What it writes, in a few words."""
        return self.op

    @property
    def trust(self) -> Trust:
        """Only a proved form is accepted without being named."""
        return "proved" if deviation(self.meaning) is None else "approximate"

    @property
    def caveats(self) -> list[str]:
        """What to know before accepting it, as sentences."""
        sentences = list(caveats_of(self.finding, self.meaning, self.neighbours))
        if not self.provider:  # Those kernels have a layout of their own.
            sentences += of_transposes(self.meaning)
        if self.pads:
            sentences.append(of_padding(self.finding))
        if self.hazard:
            sentences.append(self.hazard.reason)
        elif self.is_one_pass:
            sentences.append(ONE_PASS)
        if self.raised_opset:
            present = self.finding.scope.opset
            sentences.append(f"With this fold the model is converted from opset {present} to {self.raised_opset}.")
        return sentences

    # The rest follows from the above.

    @property
    def is_proved(self) -> bool:
        return self.trust == "proved"

    @property
    def is_recommendable(self) -> bool:
        """An approximate form is known to differ, whatever a measurement shows."""
        return self.trust != "approximate"

    @property
    def needs_real_activations(self) -> bool:
        """Whether random inputs alone cannot speak for it."""
        return self.is_one_pass or self.trust == "measured"

    @property
    def opset(self) -> int:
        """The opset that the model has with this form."""
        return capped(self.raised_opset or self.finding.scope.opset, self.ceiling)

    @property
    def raised_opset(self) -> int:
        """The opset to which it raises the model; 0 if the model's will do."""
        scope = self.finding.scope
        return capped(max(self.lowest_opset, scope.main.opset), self.ceiling) if self.lowest_opset > scope.opset else 0

    @property
    def changes_layout(self) -> bool:
        """Whether it may bring Transposes that another form, or the model, undoes at once."""
        return bool(self.provider) or self.finding.is_vendor_op

    @cached_property
    def replaced(self) -> list[Node]:
        """The chain's last nodes and the neighbours, in order."""
        return sorted({*self.finding.last_nodes, *self.neighbours}, key=lambda node: node.order)

    @cached_property
    def inputs(self) -> list[str]:
        """What its outputs are computed from. The first is the data."""
        names: list[str] = []
        for node in self.replaced:
            names += self.finding.inputs if node in self.finding.last_nodes else node.reads
        own = {name for node in self.replaced for name in node.outputs}
        outer = [name for name in dict.fromkeys(names) if name not in own]
        return sorted(outer, key=lambda name: not self.finding.scope.fact(name).is_data)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """All that it removes from its graph, in order."""
        return removed_with(self.replaced, self.inputs) if self.neighbours else self.finding.nodes

    @cached_property
    def outputs(self) -> list[str]:
        """The tensors that it must write: those of its nodes that something else reads, or else its last."""
        scope = self.finding.scope

        def is_needed(name: str) -> bool:
            return name in scope.returned or any(reader not in self.nodes for reader in scope.readers.get(name, ()))

        names = [name for node in self.replaced for name in node.outputs if name and is_needed(name)]
        return names or [self.replaced[-1].output]

    @property
    def likeness(self) -> Hashable:
        """Forms that have the same write the same nodes on the same types and shapes, so one check serves all."""
        finding = self.finding
        return (
            type(self),
            finding if self.neighbours else finding.template or finding,
            self.pads,
            not finding.large_mean,
        )

    def source_among_replaced(self, names: Collection[str]) -> Node | None:
        """A node that it replaces, and from which one of these tensors is computed. It could not read that tensor."""
        scope, first = self.finding.scope, self.replaced[0]
        sources = needed_for(scope, names, lambda name: scope.producers[name].order < first.order)
        return next((node for node in sources if node in self.replaced), None)

    def __repr__(self) -> str:
        return f"<Form {self.name!r}: {self.summary}, opset {self.opset}, {self.trust}>"
