"""Turn places, and the remedies that were chosen for them, into the passes that make the float16 model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from normviz.graph.index import Node
from normviz.graph.loaded import LoadedModel
from normviz.graph.passes import Pass
from normviz.graph.passes.float16.narrowing import Narrowing
from normviz.graph.passes.float16.rescaling import Rescaling
from normviz.graph.passes.float16.streams import Stream, stream_through
from normviz.measure.converting.place import FLOAT32, RESCALE, Place


@dataclass(frozen=True, eq=False)
class Located:
    """A place, with the nodes that its addresses name in one model."""

    place: Place
    at: Node
    nodes: tuple[Node, ...]

    @cached_property
    def stream(self) -> Stream:
        """The stream that the remedy `rescale` multiplies. Raises `SeesTheScaleError` if there is none."""
        return stream_through(self.at, self.at.outputs[self.place.output])


def locate(place: Place, loaded: LoadedModel) -> Located | None:
    """The place in this model, or None if the model lacks any of its nodes."""
    known = loaded.by_address
    if not {place.at, *place.nodes} <= known.keys() or place.output >= len(known[place.at].outputs):
        return None
    return Located(place, known[place.at], tuple(known[address] for address in place.nodes))


def passes_with(remedies: Mapping[Located, str], *, converts_interface: bool) -> tuple[Pass, Pass]:
    """The two passes that convert a model. `remedies` has the name of the remedy of each place that has one."""
    streams = tuple((each.stream, each.place.power) for each, name in remedies.items() if name == RESCALE)
    kept = frozenset(node for each, name in remedies.items() if name == FLOAT32 for node in each.nodes)
    return Rescaling(streams), Narrowing(kept, converts_interface)
