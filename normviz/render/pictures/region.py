"""A part of a graph before and after a change: the record from which every picture of a match is drawn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from normviz.graph.index import Node
from normviz.graph.sizes import Shape


@dataclass(frozen=True)
class Region:
    name: str
    before: Sequence[Node]
    after: Sequence[Node] | None = None
    """The new nodes, in a scope of their own inside that of the old. None if there is no change to show."""
    fault: Node | None = None
    """The node that stops the fold, or that breaks in float16."""
    shape: Shape | None = None
    """That of the input."""
    symbols: Mapping[str, str] = field(default_factory=dict)
    """What to call a constant, such as γ."""
    heading: str = "As exported"
    """Above the nodes, if there is no change to show."""
    is_of_two_models: bool = False
    """Whether the nodes after are those of another model. Then either side may be empty."""
