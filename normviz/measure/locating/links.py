"""The tensors that two runs both have, at which one's values can be substituted into the other."""

from collections.abc import Iterable, Mapping

from onnx import TensorProto

from normviz.graph.facts import FLOATS, Fact
from normviz.graph.index import Scope
from normviz.graph.sizes import are_permuted

Links = Mapping[str, str]
"""Maps a tensor's name in the candidate, the run in doubt, to its name in the reference, the run taken as right."""

_DISCRETE = {
    *(TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL),
    *(TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64),
}


def own_links(main: Scope) -> Links:
    """The links between two runs of one model."""
    return links_between(main, main, ((name, name) for name in main.producers))


def links_between(reference: Scope, candidate: Scope, pairs: Iterable[tuple[str, str]]) -> Links:
    """Link the pairs of tensors that can be substituted. Each pair has the reference's name first."""
    return {
        name: own
        for own, name in pairs
        if own in reference.defined and name in candidate.producers and _fit(reference.fact(own), candidate.fact(name))
    }


def _fit(a: Fact, b: Fact) -> bool:
    """Whether one tensor can be substituted for the other: their types are alike, and they are not both fixed.

    They do not fit if their axes are in a different order, as in a part of a model that was made channels last.
    """
    are_alike = {a.dtype, b.dtype} <= FLOATS.keys() or (a.dtype == b.dtype and a.dtype in _DISCRETE)
    return are_alike and not are_permuted(a.shape, b.shape) and not (a.is_fixed and b.is_fixed)
