"""What differs between two models, by their structure and weights. Names only break ties."""

from dataclasses import dataclass

from normviz.align.doubts import unpair_doubtful
from normviz.align.interface import InterfaceChange, declared_changes, paired_ends
from normviz.align.pairing import Pairing
from normviz.align.regions import Change, Regions
from normviz.align.side import Numbers, Side
from normviz.files.source import Model
from normviz.graph.index import Scope


@dataclass(frozen=True)
class Changes:
    """Everything that differs between two models."""

    declared: list[InterfaceChange]
    """The changes in the declared inputs, outputs and opsets."""
    regions: list[Change]
    """The regions of nodes that differ, in graph order."""
    nodes: tuple[int, int]
    """How many nodes each model has, not counting those that only hold a constant."""


def changes_between(first: tuple[Model, Scope], second: tuple[Model, Scope]) -> Changes:
    numbers = Numbers()
    a, b = Side(*first, numbers), Side(*second, numbers)
    ends = paired_ends(a, b)
    pairing = Pairing(a, b, ends)
    unpair_doubtful(pairing)
    return Changes(list(declared_changes(a, b, ends)), Regions(pairing).in_order(), (len(a.labels), len(b.labels)))
