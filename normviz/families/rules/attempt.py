"""One way in which a part of a rule's pattern lies over the nodes of a model."""

from collections.abc import Collection, Hashable, Mapping
from types import MappingProxyType
from typing import NamedTuple, Self

from normviz.families.rules.agreement import BoundAttribute, Mismatch
from normviz.graph.index import Node


class Attempt(NamedTuple):
    spare: int = 0
    """How many more mismatches it may have."""
    tensors: Mapping[str, str] = MappingProxyType({})
    """The model's name for each of the pattern's."""
    attributes: Mapping[str, BoundAttribute] = MappingProxyType({})
    """Where each @name was first met."""
    nodes: Mapping[int, Node] = MappingProxyType({})
    """By their place in the pattern, those that have its op."""
    sources: frozenset[Node] = frozenset()
    """The nodes that give the pattern's inputs."""
    mismatches: tuple[Mismatch, ...] = ()
    slight: tuple[Mismatch, ...] = ()
    """The mismatches that rule out a match, but leave the pattern as recognizable as it was."""
    has_repeat: bool = False
    """Whether a name that the pattern uses again was the same tensor again."""
    has_data: bool = False
    """Whether one of the pattern's inputs depends on the values of the model's."""

    @property
    def tangled(self) -> frozenset[Node]:
        """The nodes that lie under the pattern and yet give one of its inputs. A match has none."""
        return self.sources.intersection(self.nodes.values())

    def bindings(self, parts: Collection[str | int]) -> Hashable:
        """What it has for these names, @names and places."""
        return tuple(
            self.nodes.get(part) if isinstance(part, int) else self.tensors.get(part) or self.attributes.get(part)
            for part in parts
        )

    def narrowed_to(self, parts: Collection[str | int]) -> Self:
        """A new attempt that knows only what this one has for these names, @names and places."""
        return type(self)(
            self.spare,
            {name: tensor for name, tensor in self.tensors.items() if name in parts},
            {name: origin for name, origin in self.attributes.items() if name in parts},
            {place: node for place, node in self.nodes.items() if place in parts},
        )

    def continued_by(self, other: Self) -> Self:
        return type(self)(
            other.spare,
            {**self.tensors, **other.tensors},
            {**self.attributes, **other.attributes},
            {**self.nodes, **other.nodes},
            self.sources | other.sources,
            self.mismatches + other.mismatches,
            self.slight + other.slight,
            self.has_repeat or other.has_repeat,
            self.has_data or other.has_data,
        )
