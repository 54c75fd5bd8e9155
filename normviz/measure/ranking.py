"""Which of a match's forms is best on one provider, by what was measured."""

from collections.abc import Mapping
from enum import StrEnum

from normviz.measure.evidence import Evidence, Outcome, Run


class Drawback(StrEnum):
    """What speaks against a form on one provider, the worst first."""

    FAILS = "fails"
    DIFFERS = "differs"
    UNCHECKED = "unchecked"
    LESS_ACCURATE = "less-accurate"
    SLOWER = "slower"


_BEARABLE = {Drawback.LESS_ACCURATE, Drawback.SLOWER}


def drawbacks(run: Run, tolerance: float) -> list[Drawback]:
    fails = bool(run.failure or run.unavailable)
    holds = {
        Drawback.FAILS: fails,
        Drawback.DIFFERS: not fails and run.verdict() == "different",
        Drawback.UNCHECKED: not fails and run.verdict() == "inconclusive",
        Drawback.LESS_ACCURATE: any(probe.is_worse(tolerance) for probe in run.probes),
        Drawback.SLOWER: run.timing is not None and run.timing.may_be_slower,
    }
    return [drawback for drawback, is_so in holds.items() if is_so]


def repairs(evidence: Evidence, provider: str) -> bool:
    """Whether the chain is far off on what really reaches it, and the form is not."""
    real = (probe.difference for probe in evidence.on(provider).probes if probe.is_real)
    return any(each.outcome == Outcome.BETTER and each.error > 10 * each.tolerance for each in real)


def rank_forms(evidence: Mapping[str, Evidence], provider: str) -> list[str]:
    """The names of the forms that beat the chain, best first. None at all means that the chain is best.

    A form with a drawback does so only if the chain is no option: it does not run, or gives garbage. `evidence`
    comes in the target's order. A form overtakes an equal one only if it is measurably faster, so that noise does not
    reshuffle them.
    """
    against = {name: set(drawbacks(found.on(provider), found.tolerance)) for name, found in evidence.items()}

    def is_eligible(name: str) -> bool:
        is_needed = evidence[name].makes_runnable or repairs(evidence[name], provider)
        return against[name] <= (_BEARABLE if is_needed else set())

    timings = {name: evidence[name].on(provider).timing for name in filter(is_eligible, evidence)}

    def faster_rivals(name: str) -> int:
        own = timings[name]
        return sum(other.high < own.low for other in timings.values() if other and own)

    return sorted(timings, key=lambda name: (Drawback.LESS_ACCURATE in against[name], faster_rivals(name)))
