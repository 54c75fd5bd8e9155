"""Which of a match's forms is best on one provider, by what was measured."""

from collections.abc import Mapping

from normviz.measure.evidence import Evidence


def rank_forms(evidence: Mapping[str, Evidence], provider: str) -> list[str]:
    """The names of the forms without a drawback, best first. None at all means that the chain is best.

    `evidence` comes in the target's order. A form overtakes an earlier one only if it is measurably faster, so
    that noise does not reshuffle equals.
    """
    sound = {name: found for name, found in evidence.items() if not found.on(provider).drawbacks(found.tolerance)}
    timings = {name: found.on(provider).timing for name, found in sound.items()}

    def faster_rivals(name: str) -> int:
        own = timings[name]
        return sum(other.high < own.low for other in timings.values() if other and own)

    return sorted(sound, key=faster_rivals)
