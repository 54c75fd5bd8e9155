"""The state of the search for a rule's pattern: which nodes and tensors of the model it has matched so far."""

from collections.abc import Collection, Hashable, Mapping
from types import MappingProxyType
from typing import NamedTuple, Self

from normviz.families.rules.agreement import Mismatch
from normviz.families.rules.attributes import BoundAttribute
from normviz.graph.index import Node


class Attempt(NamedTuple):
    """One way to match all or part of a pattern to a model's nodes. A *place* is an index into the pattern's nodes."""

    spare: int = 0
    """How many more mismatches the attempt may have."""
    tensors: Mapping[str, str] = MappingProxyType({})
    """The tensor of the model that each tensor name of the pattern stands for."""
    attributes: Mapping[str, BoundAttribute] = MappingProxyType({})
    """The attribute of the model at which each @name was first met."""
    nodes: Mapping[int, Node] = MappingProxyType({})
    """The matched nodes of the model, by their place in the pattern. A node with another op is left out."""
    sources: frozenset[Node] = frozenset()
    """The nodes of the model that give the pattern's inputs."""
    mismatches: tuple[Mismatch, ...] = ()
    slight: tuple[Mismatch, ...] = ()
    """The mismatches that rule out a match, but are too small to count against `spare`."""
    has_repeat: bool = False
    """Whether a name that occurs twice in the pattern was matched to the same tensor both times."""
    has_data: bool = False
    """Whether one of the pattern's inputs depends on the values of the model's inputs."""

    @property
    def tangled(self) -> frozenset[Node]:
        """The nodes that are matched to the pattern and yet give one of its inputs. A valid match has none."""
        return self.sources.intersection(self.nodes.values())

    def bindings(self, parts: Collection[str | int]) -> Hashable:
        """What the attempt has matched to each of these tensor names, @names and places, as a hashable key."""
        return tuple(
            self.nodes.get(part) if isinstance(part, int) else self.tensors.get(part) or self.attributes.get(part)
            for part in parts
        )

    def narrowed_to(self, parts: Collection[str | int]) -> Self:
        """A new attempt that keeps only what this one has matched to these tensor names, @names and places."""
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
