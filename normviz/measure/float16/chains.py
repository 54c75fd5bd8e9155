"""Which match a fault lies in, and which of its forms fixes that."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from normviz.files.weights import Array
from normviz.forms.form import Form
from normviz.forms.rewriter import Rewriter, raised_opset
from normviz.graph.index import Node, Scope
from normviz.measure.comparing.excerpt import excerpt
from normviz.measure.comparing.form import activations_of, worst_difference
from normviz.measure.float16.faults import Fault
from normviz.measure.inputs.activations import Activations
from normviz.measure.inputs.samples import Sample
from normviz.measure.options import TOLERANCES
from normviz.measure.running.runtime import RunError, Runtime
from normviz.measure.running.session import Session
from normviz.measure.running.variants.arithmetic import Arithmetic
from normviz.recognize.finding import Finding


class Offer(NamedTuple):
    finding: Finding
    forms: Sequence[Form]
    """Those that could be accepted now, the target's first choice first."""


Offers = Mapping[str, Offer]
"""By the id of the match."""


class Chains:
    """`main` is the model with the accepted forms. Its nodes are told from the original's by where they write."""

    def __init__(self, rewriter: Rewriter, main: Scope, accepted: Mapping[str, Form], offers: Offers) -> None:
        self._rewriter, self._accepted, self._offers = rewriter, accepted, offers
        ids: dict[tuple[tuple[str, ...], str], str] = {}
        opset = raised_opset(accepted.values())
        for key, (finding, _) in offers.items():
            if key in accepted:
                outputs = [node.output[0] for node in rewriter.patch(accepted[key], opset).nodes]
            else:
                outputs = [node.output for node in finding.nodes]
            ids |= {(_address(finding.scope), output): key for output in outputs}
        self._ids = {node: ids[at] for node in main.walk() if (at := (_address(node.scope), node.output)) in ids}
        self._nodes: dict[str, list[Node]] = defaultdict(list)
        for node, key in self._ids.items():
            self._nodes[key].append(node)

    def id_of(self, node: Node) -> str | None:
        return self._ids.get(node)

    def merged(self, faults: Iterable[Fault]) -> list[Fault]:
        """One for each chain: its first that is certain, or else its first. All of that chain is kept in float32."""
        found: dict[str | Fault, Fault] = {}
        for fault in sorted(faults, key=lambda fault: (not fault.is_certain, fault.node.order)):
            key = self._ids.get(fault.node)
            first = found.setdefault(key or fault, replace(fault, nodes=set()))
            first.nodes |= {*fault.nodes, *(self._nodes[key] if key and fault.nodes else ())}
        return list(found.values())

    def without(self, faults: Collection[Fault]) -> list[Fault]:
        """A suspicion of each other chain: that rounding alone ruins it, as it does a one-pass variance."""
        taken = {self._ids.get(fault.node) for fault in faults}
        suspects = []
        for key, nodes in self._nodes.items():
            anchor = next((node for node in nodes if node.output == self._offers[key].finding.anchor.output), nodes[-1])
            suspects += [] if key in taken else [Fault("rounding", anchor, math.nan, nodes=set(nodes))]
        return suspects

    def fixes(
        self, runtime: Runtime, faults: Collection[Fault], arithmetic: Arithmetic, samples: Sequence[Sample]
    ) -> dict[str, Form]:
        """For each match with a fault, its first form that is right in float16; one that keeps the opset first."""
        keys = [
            key for fault in faults if (key := self._ids.get(fault.node)) and fault.nodes and key not in self._accepted
        ]
        forms = {key: sorted(self._offers[key].forms, key=lambda form: bool(form.raised_opset)) for key in keys}
        activations = activations_of(runtime, self._rewriter, [f for each in forms.values() for f in each], samples)
        found, removed = {}, set[Node]()
        for key, candidates in forms.items():
            runtime.job.progress(f"Trying the forms of {key}")
            for form in candidates:
                if removed.isdisjoint(form.nodes) and self._is_right(runtime, form, arithmetic, activations):
                    found[key] = form
                    removed.update(form.nodes)
                    break
        return found

    def _is_right(self, runtime: Runtime, form: Form, arithmetic: Arithmetic, activations: Activations) -> bool:
        part = excerpt(form, self._rewriter.patch(form))
        try:
            real = activations.of(form.finding.scope, list(part.free))
        except RunError:  # In a nested graph. The error at the outputs will show how well it does.
            return True
        with np.errstate(over="ignore"):
            real = [part.as_declared({name: _in_float16(array) for name, array in feeds.items()}) for feeds in real]
        with Session.of(runtime, part.after, arithmetic) as session:
            results = [session.run(feeds) for feeds in real]
        truths = (form.reference({**part.constants, **feeds}) for feeds in real)
        errors = [
            worst_difference(form, truth, result, "float16") for truth, result in zip(truths, results, strict=True)
        ]
        return all(each.error <= TOLERANCES["float16"] and not each.nans_after for each in errors)


def _in_float16(array: Array) -> Array:
    """What rounding does before the chain is no fault of a form's."""
    return array.astype(np.float16) if array.dtype.kind == "f" else array


def _address(scope: Scope) -> tuple[str, ...]:
    """The same for a scope before and after folding."""
    if (owner := scope.owner) is None:
        return ()
    body = next((name for name, each in owner.bodies.items() if each is scope), "")
    return (*_address(owner.scope), owner.output, body)
