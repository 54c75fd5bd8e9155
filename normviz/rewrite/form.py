"""The class `Form`, which is one way to write one finding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

from normviz.files.weights import Array
from normviz.graph.facts import FLOATS
from normviz.graph.index import Node, Scope
from normviz.graph.liveness import needed_for, removed_with
from normviz.graph.loaded import LoadedModel
from normviz.graph.opset import OLDEST
from normviz.graph.passes import Pass, opset_after
from normviz.graph.patch import Namer, Patch
from normviz.graph.validity import fault_of_patch
from normviz.rewrite.builder import Builder
from normviz.rewrite.finding import Finding
from normviz.rewrite.refusal import Refusal

Trust = Literal["proved", "approximate", "measured"]


@dataclass(frozen=True, repr=False)
class Form(ABC):
    """One way to write a match. Get them from `Match.forms`.

    A subclass gives `name`, `op` and `write`. The defaults of the rest suit a form that replaces just the nodes of its
    finding, with standard ops that every opset has.
    """

    finding: Finding
    passes: tuple[Pass, ...] = ()
    """The passes that the target runs over the whole model afterwards, such as lowering its opset."""

    name: ClassVar[str]
    """The name by which users choose the form, and which a decisions file holds."""
    finding_type: ClassVar[type] = Finding
    """The class of the findings that the form can write. It is never offered for another."""
    provider: ClassVar[str] = ""
    """The execution provider whose own kernels the form is written for, if any. No other can verify those kernels."""

    @property
    @abstractmethod
    def op(self) -> str:
        """The op that does the work, by which a target judges the form. An op of another domain is "domain::Op"."""

    @abstractmethod
    def write(self, builder: Any) -> None:
        """Add the new nodes to a `Builder`, and give it each of `outputs`. A form may raise a `Refusal` instead."""

    @classmethod
    def applies_to(cls, finding: Finding) -> bool:
        """Whether a form of this class can be made for the finding at all."""
        return isinstance(finding, cls.finding_type)

    def fits(self) -> bool:
        """Whether this is a way to write the finding. Nothing else is asked of a form that does not fit."""
        return True

    def is_written(self) -> bool:
        """Whether the model has the finding in this form already."""
        return False

    @property
    def lowest_opset(self) -> int:
        """The first opset that has the form's ops. An older model is raised to it."""
        return OLDEST

    @property
    def domains(self) -> Mapping[str, int]:
        """The version of each domain that the form uses beside the standard one."""
        return {}

    @property
    def neighbours(self) -> tuple[Node, ...]:
        """The nodes beside the finding that the form replaces too."""
        return ()

    @property
    def taken_in(self) -> Mapping[str, str]:
        """A name for each thing that the neighbours compute, such as "SiLU", with a sentence on why it is fused."""
        return {}

    def reference(self, feeds: Mapping[str, Array]) -> dict[str, Array] | None:
        """Each of `outputs` in float64 NumPy, by name. If it is None, the old nodes are run in float64 in its place."""
        y = None if self.neighbours else self.finding.reference(feeds)
        return None if y is None else {self.finding.end.output: y}

    @property
    def is_one_pass(self) -> bool:
        """Whether the form's kernel computes a variance as mean(x²) − μ², which loses digits if the mean is large."""
        return False

    def largest_offset(self, feeds: Mapping[str, Array]) -> float:
        """For a one-pass form, the largest distance of any group's mean from zero, in standard deviations."""
        raise NotImplementedError

    @property
    def hazard(self) -> Refusal | None:
        """Why the form may go wrong on an input that the old nodes take. Such a form is taken only by name."""
        return None

    @property
    def needs_given_inputs(self) -> bool:
        """Whether generated inputs cannot show the form's hazard, so that it can pass only on the user's own inputs."""
        return False

    @property
    def may_mend_overflow(self) -> bool:
        """Whether the old nodes may overflow on real activations where the form does not."""
        return FLOATS.get(self.finding.dtype) == 16

    @property
    def data_inputs(self) -> list[str]:
        """The inputs that a measurement scales together: the data, and whatever is added to it first."""
        return self.inputs[:1]

    @property
    def result(self) -> str:
        """The output at which the form is measured where the drift through the whole model is shown."""
        return self.outputs[-1]

    @property
    def kind(self) -> str:
        """The kind under which a match is listed if this form is its first choice."""
        return self.finding.kind

    @property
    def particulars(self) -> str:
        """The few words with which a match is listed if this form is its first choice."""
        return self.finding.particulars

    @property
    def title(self) -> str:
        """What a message calls the form at the start of a sentence."""
        return f"The form '{self.name}'"

    @property
    def summary(self) -> str:
        """What the form writes, in a few words."""
        return self.op

    @property
    def caveats(self) -> list[str]:
        """What to know before accepting the form, as sentences."""
        sentences = list(filter(None, [self.finding.deviation, self.hazard.reason if self.hazard else None]))
        if self.raised_opset:
            present = self.finding.scope.opset
            sentences.append(f"With this fold the model is converted from opset {present} to {self.raised_opset}.")
        return sentences

    @property
    def figures(self) -> Mapping[str, str]:
        """The form's own values for the columns of `Finding.figures`."""
        return {}

    @property
    def likeness(self) -> Hashable:
        """A key that is equal for forms that write the same nodes on the same types and shapes, and share one check."""
        return type(self), self.finding

    def patch(self, loaded: LoadedModel, opset: int, name: Namer) -> Patch:
        """The new nodes for a model of this opset. `name` gives names that the model does not use."""
        builder = Builder(loaded, self.finding, opset, name)
        self.write(builder)
        return builder.finish(self.domains)

    def fault_in(self, patch: Patch, written: Callable[[], Scope]) -> str | None:
        """A clause on why the form's patch is not valid, or None. `written` gives its nodes with their facts."""
        if missing := set(self.outputs) - patch.writes:
            return f"it does not write {sorted(missing)}, which the model reads"
        if node := self.source_among_replaced(patch.reads):
            return f"it reads a result of {node}, which it replaces"
        return fault_of_patch(written())

    # The members below are derived from those above, and a form rarely needs to override them.

    @property
    def trust(self) -> Trust:
        """How far the form can be relied on. Only a proved form is accepted without being named."""
        if not self.finding.is_proved:
            return "measured"
        return "approximate" if self.finding.deviation else "proved"

    @property
    def is_proved(self) -> bool:
        return self.trust == "proved"

    @property
    def is_recommendable(self) -> bool:
        """Whether `recommend` may take the form. It takes none that is known to differ, or that has a hazard."""
        return self.trust != "approximate" and not self.hazard

    @property
    def needs_real_activations(self) -> bool:
        """Whether the form must be tried on the model's own activations, since random inputs may hide its faults."""
        is_hard_to_feed = self.trust == "measured" or self.finding.has_related_inputs
        return self.is_one_pass or self.needs_given_inputs or is_hard_to_feed

    @property
    def opset(self) -> int:
        """The opset that the model has with this form."""
        return opset_after(self.passes, self.raised_opset or self.finding.scope.opset)

    @property
    def raised_opset(self) -> int:
        """The opset to which the form raises the model, or 0 if the model's own will do."""
        scope, needed = self.finding.scope, self.lowest_opset
        return opset_after(self.passes, max(needed, scope.main.opset)) if needed > scope.opset else 0

    @property
    def changes_layout(self) -> bool:
        """Whether the form may add Transposes that cancel against those of another form or of the model."""
        return bool(self.provider) or self.finding.is_vendor_op

    @cached_property
    def replaced(self) -> list[Node]:
        """The chain's last nodes and the neighbours, in order."""
        return sorted({*self.finding.last_nodes, *self.neighbours}, key=lambda node: node.order)

    @cached_property
    def inputs(self) -> list[str]:
        """The tensors from which the form's outputs are computed. The first is the data."""
        names: list[str] = []
        for node in self.replaced:
            names += self.finding.inputs if node in self.finding.last_nodes else node.reads
        own = {name for node in self.replaced for name in node.outputs}
        outer = [name for name in dict.fromkeys(names) if name not in own]
        return sorted(outer, key=lambda name: not self.finding.scope.fact(name).is_data)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """All the nodes that the form removes from its graph, in order."""
        return removed_with(self.replaced, self.inputs) if self.neighbours else self.finding.nodes

    @cached_property
    def outputs(self) -> list[str]:
        """The tensors that the form must write: the replaced results that something else reads, or else the last."""
        scope = self.finding.scope

        def is_needed(name: str) -> bool:
            return name in scope.returned or any(reader not in self.nodes for reader in scope.readers.get(name, ()))

        names = [name for node in self.replaced for name in node.outputs if name and is_needed(name)]
        return names or [self.replaced[-1].output]

    @property
    def live_nodes(self) -> list[Node]:
        """The removed nodes without the dead ones. No other accepted form may remove one of these too."""
        return self.finding.live_among(self.nodes)

    def source_among_replaced(self, names: Collection[str]) -> Node | None:
        """A replaced node from which one of these tensors is computed, so that the form cannot read that tensor."""
        scope, first = self.finding.scope, self.replaced[0]
        sources = needed_for(scope, names, lambda name: scope.producers[name].order < first.order)
        return next((node for node in sources if node in self.replaced), None)

    def __repr__(self) -> str:
        return f"<Form {self.name!r}: {self.summary}, opset {self.opset}, {self.trust}>"
