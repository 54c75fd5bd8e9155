"""Which of a match's forms is best on one provider, by what was measured."""

from collections.abc import Mapping
from enum import StrEnum

from normviz.measure.comparing.evidence import FAR, Evidence, OnProvider, Outcome, Probe
from normviz.measure.precision import one_pass_error


class Drawback(StrEnum):
    """What speaks against a form on one provider, the worst first."""

    FAILS = "fails"
    NO_KERNEL = "no-kernel"
    DIFFERS = "differs"
    UNCHECKED = "unchecked"
    NOT_ON_REAL = "not-on-real"
    LESS_ACCURATE = "less-accurate"
    SLOWER = "slower"


_BEARABLE = {Drawback.LESS_ACCURATE, Drawback.SLOWER}
"""The drawbacks that a form may have if the chain cannot stay."""


def drawbacks(run: OnProvider, tolerance: float) -> list[Drawback]:
    fails = bool(run.failure or run.unavailable)
    holds = {
        Drawback.FAILS: fails,
        Drawback.NO_KERNEL: run.is_stand_in or bool(run.no_kernel),
        Drawback.DIFFERS: not fails and run.verdict() == "different",
        Drawback.UNCHECKED: not fails and not run.no_kernel and not run.lacks_given and run.verdict() == "inconclusive",
        Drawback.NOT_ON_REAL: run.lacks_real or run.lacks_given,
        Drawback.LESS_ACCURATE: bool(worse_probes(run, tolerance)) or cancels(run, tolerance),
        Drawback.SLOWER: run.timing is not None and run.timing.may_be_slower,
    }
    return [drawback for drawback, is_so in holds.items() if is_so]


def worse_probes(run: OnProvider, tolerance: float) -> list[Probe]:
    """The probes on which the form is clearly less accurate than its chain.

    A one-pass variance is known to fail far from zero. If its real activations lie near enough to zero, the probes far
    from zero that only give warnings are not held against it.
    """
    is_excused = run.group_offset is not None and not cancels(run, tolerance)
    relevant = (
        probe for probe in run.probes if not (is_excused and (probe.mean or probe.offset is None)) or probe.decides
    )
    return [probe for probe in relevant if probe.is_worse(tolerance)]


def cancels(run: OnProvider, tolerance: float) -> bool:
    """Whether the real activations lie too far from zero for a one-pass variance."""
    return one_pass_error(run.group_offset or 0) > tolerance


def is_needed(evidence: Evidence, provider: str) -> bool:
    """Whether the chain cannot stay: it does not run, cannot be lowered, or is far off where the form is not."""
    return evidence.makes_runnable or evidence.makes_portable or repairs(evidence, provider)


def repairs(evidence: Evidence, provider: str) -> bool:
    """Whether the chain is far off on the real activations that reach it, and the form is not."""
    real = (probe.difference for probe in evidence.on(provider).probes if probe.is_real)
    return any(each.outcome == Outcome.BETTER and each.error > FAR * each.tolerance for each in real)


def rank_forms(evidence: Mapping[str, Evidence], provider: str, *, by_time: bool = True) -> list[str]:
    """The names of the forms that beat the chain, best first. An empty list means that the chain is best.

    A form with a drawback beats the chain only if that cannot stay: it does not run, cannot be lowered, or gives
    garbage. `evidence` comes in the target's order. A form overtakes an equal one only if it is measurably faster, so
    that noise does not reshuffle them. Without `by_time`, speed does not count at all.
    """
    against = {name: set(drawbacks(found.on(provider), found.tolerance)) for name, found in evidence.items()}

    def is_eligible(name: str) -> bool:
        ignored = set() if by_time else {Drawback.SLOWER}
        return against[name] <= (_BEARABLE if is_needed(evidence[name], provider) else ignored)

    timings = {name: evidence[name].on(provider).timing for name in filter(is_eligible, evidence)}

    def faster_rivals(name: str) -> int:
        own = timings[name]
        return sum(other.high < own.low for other in timings.values() if other and own and by_time)

    return sorted(timings, key=lambda name: (Drawback.LESS_ACCURATE in against[name], faster_rivals(name)))
