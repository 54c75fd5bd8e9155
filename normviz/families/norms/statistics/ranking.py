"""Choose which of several proofs about one chain becomes its finding."""

from typing import NamedTuple

from normviz.families.norms.norm import Norm
from normviz.families.norms.statistics.anchors import only_moves
from normviz.families.norms.statistics.arrangements import Preference
from normviz.families.norms.statistics.trace import ChainEnd, Trace


class Rank(NamedTuple):
    """The sort key of one proof of a chain. Ranks are compared field by field, and the lowest wins.

    A LayerNorm chain is also an RMS norm of its centred input, and a bare LayerNorm followed by Mul and Add.
    The whole LayerNorm covers more arithmetic than either, so the first field decides.
    """

    arithmetic_left: int
    """Minus the number of arithmetic nodes that the proof covers, plus 1 if it needs a Mul for its gain."""
    ignores_centring: bool
    ignores_grouping: bool
    """Whether the proof ignores a split of the channels into groups. A chain with such a split is a GroupNorm."""
    steps_added: int
    nodes_left: int
    preference: Preference
    parameter_size: int


def rank(finding: Norm, preference: Preference, trace: Trace, end: ChainEnd) -> Rank:
    meaning = finding.meaning
    covered = [node for node in finding.nodes if node in trace.interpreter.results]
    gains = 0 if meaning.gain is None else 1
    return Rank(
        arithmetic_left=gains - sum(not only_moves(node) for node in covered),
        ignores_centring=not end.normalized.spread.centred,
        ignores_grouping=preference != Preference.SPLIT_CHANNELS,
        steps_added=len(meaning.before) + len(meaning.after) + gains,
        nodes_left=-len(covered),
        preference=preference,
        parameter_size=sum(sum(parameter.shape) for parameter in meaning.parameters.values()),
    )
