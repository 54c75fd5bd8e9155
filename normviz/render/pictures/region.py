"""A part of a graph before and after a change: the record from which every picture of a match is drawn."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from normviz.graph.index import Node
from normviz.graph.sizes import Shape

SymbolOf = Callable[[Node, int], str | None]
"""A function that gives the symbol, such as γ, for the constant that a node reads at a position, or else None."""


@dataclass(frozen=True)
class Region:
    name: str
    before: Sequence[Node]
    after: Sequence[Node] | None = None
    """The new nodes, in a scope of their own inside that of the old nodes. None if there is no change to show."""
    fault: Node | None = None
    """The node that stops the fold, or that breaks in float16."""
    shape: Shape | None = None
    """The shape of the region's input."""
    symbol_of: SymbolOf = lambda node, position: None
    staying: Sequence[Node] = ()
    """The nodes between the region's input and its result that stay in the model, because something else reads them."""
    heading: str = "As exported"
    """The heading above the nodes if there is no change to show."""
    headings: tuple[str, str] | None = None
    """The whole headings of the two sides, in the place of the usual ones."""
    notes_on: Callable[[Node, bool], Iterable[str]] = lambda node, is_after: ()
    """Gives further lines for the card of a node, on the side before or after."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """For some tensors that the nodes read, a name such as "Q", which their cards show in the place of their op."""
    is_of_two_models: bool = False
    """Whether the nodes after are those of another model. Then either side may be empty."""
