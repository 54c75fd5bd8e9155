"""Prove each structure once, for any weights, and fill in the weights of every later chain that has it.

A model repeats a few layers many times, and the search costs far more than comparing two structures.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from normviz.families.norms.meaning import Meaning, Parameter, Term
from normviz.families.norms.norm import Norm
from normviz.families.norms.statistics.anchors import Walk
from normviz.families.norms.statistics.search import search
from normviz.families.norms.statistics.structure import Structure
from normviz.graph.layout import origin
from normviz.graph.liveness import needed_for


class Templates:
    """A cache in front of `search`, with the same results. A structure gets a template when it is met a second time."""

    def __init__(self) -> None:
        self._met: set[Hashable] = set()
        self._templates: dict[Hashable, _Template | None] = {}

    def search(self, walk: Walk) -> Norm | None:
        structure = Structure(walk)
        if (template := self._templates.get(structure.key)) and (finding := template.fill(structure)):
            return finding
        finding = search(walk)
        if finding and not finding.refusal and structure.key not in self._templates:
            if structure.key in self._met:
                self._templates[structure.key] = _generalize(structure, finding)
            self._met.add(structure.key)
        return finding


class _SpecialWeightError(Exception):
    """Raised when a template cannot be filled in, since the search might give another finding for these weights."""


@dataclass(frozen=True)
class _Template:
    """The proof of one structure, from which the finding of any chain with the same key can be filled in."""

    structure: Structure
    finding: Norm
    """The finding, proved for any values of the structure's learnt weights."""

    def fill(self, other: Structure) -> Norm | None:
        """The finding of another chain with the same key, or None if that chain needs a search of its own."""
        nodes = dict(zip(self.structure.nodes, other.nodes, strict=True))
        names = dict(zip(self.structure.tensors, other.tensors, strict=True))
        proof = self.finding
        try:
            meaning = _with_weights(proof.meaning, names, other)
            per_channel = _with_weights(proof.per_channel, names, other) if proof.per_channel else None
        except _SpecialWeightError:
            return None
        finding = Norm.proved(other.walk.anchor, names[proof.x], nodes[proof.end], meaning, per_channel)
        removes_alike = all((old in proof.nodes) == (new in finding.nodes) for old, new in nodes.items())
        return replace(finding, template=proof) if removes_alike else None


def _generalize(structure: Structure, found: Norm) -> _Template | None:
    """Make a template of the structure. Returns None unless the search gives `found` for any learnt weights."""
    general = search(structure.walk, opaque=structure.learnt)
    if general is None or general.refusal or general.meaning.statistics:
        return None
    if not _is_determined_by(structure, general) or _might_grow(structure, general):
        return None
    template = _Template(structure, general)
    filled = template.fill(structure)
    return template if filled and _summary(filled) == _summary(found) else None


def _is_determined_by(structure: Structure, finding: Norm) -> bool:
    """Whether all that the proof read lies in the structure, so that it holds wherever the key is the same."""
    scope, weights = finding.scope, finding.meaning.tensors

    def is_given(name: str) -> bool:
        return name == finding.x or not scope.fact(name).is_data or origin(scope, name) in weights

    read = needed_for(scope, [finding.end.output], is_given)
    return structure.is_complete and set(read) <= set(structure.nodes) and set(weights) <= set(structure.tensors)


def _might_grow(structure: Structure, finding: Norm) -> bool:
    """Whether, with other weights or in other surroundings, the search might take in a node after the end."""
    later = [node for node in structure.ahead if node.order > finding.end.order]
    if any(node.result.dtype != finding.dtype or not structure.learnt.isdisjoint(node.inputs) for node in later):
        return True
    # Once the scale is a learnt constant, the search takes in nothing that is computed.
    scale = finding.meaning.parameters.get("scale")
    has_learnt_scale = scale is not None and not structure.learnt.isdisjoint(scale.tensors)
    return structure.meets_other_data and not has_learnt_scale


def _with_weights(meaning: Meaning, names: Mapping[str, str], structure: Structure) -> Meaning:
    parameters = {role: _filled(parameter, names, structure) for role, parameter in meaning.parameters.items()}
    return replace(meaning, parameters=parameters)


def _filled(parameter: Parameter, names: Mapping[str, str], structure: Structure) -> Parameter:
    terms = [
        Term(term.coefficient, tuple(sorted((names[name], dims) for name, dims in term.tensors)))
        for term in parameter.terms
    ]
    tensors = [tensor for term in terms for tensor in term.tensors]
    if structure.learnt.isdisjoint(name for name, _ in tensors):
        return replace(parameter, terms=tuple(terms))
    if len(terms) > 1 or len(tensors) > 1 or (terms[0].coefficient != 1).any():
        raise _SpecialWeightError  # Merged constants may overflow or underflow their type.
    ((name, dims),) = tensors
    values = np.asarray(structure.scope.fact(name).numbers, np.float64).reshape(dims)
    is_flat_somewhere = any(size > 1 and (values == values.take([0], dim)).all() for dim, size in enumerate(dims))
    if is_flat_somewhere or not np.isfinite(values).all():
        raise _SpecialWeightError
    return replace(parameter, terms=(Term(values),))


def _summary(finding: Norm) -> list[object]:
    """A list of the finding's properties, which is equal for two findings that state the same proof."""
    summary: list[object] = [finding.x, finding.nodes]
    for meaning in filter(None, (finding.meaning, finding.per_channel)):
        summary += [meaning.kind, meaning.attributes, meaning.before, meaning.after, meaning.stretch, meaning.tensors]
        arrays = (meaning.gain, *(parameter.array for parameter in meaning.parameters.values()))
        summary += [None if array is None else array.tolist() for array in arrays]
    return summary
