"""How fast two models run beside each other, and which kernels they run."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np

from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Event, Feeds, Runtime, Staged
from normviz.measure.running.starting import start
from normviz.providers.catalogue import CPU, label

NOISE = 0.05
"""The relative difference in speed that is put down to noise.

Two sessions of one model can differ in speed by a few per cent, however long they are timed.
"""

ALIKE = 0.15
"""How far from 1 a ratio of times and its interval may lie for two models to count as equally fast.

An interval that reaches further leaves room for a difference that matters.
"""

_CONFIDENCE = 0.99
_SIDES = ("before", "after")


@dataclass(frozen=True)
class Timing:
    """Median seconds per run, and the median ratio of paired runs with its 99% interval."""

    before: float
    after: float
    ratio: float
    low: float
    high: float
    pairs: int

    @property
    def quotient(self) -> float:
        """The median time after, divided by the median time before.

        It is far from `ratio` if the machine's speed changed between the two runs of many pairs.
        """
        return self.after / self.before

    @property
    def is_slower(self) -> bool:
        return self._is_consistent and min(self.low, self.quotient) > 1 + NOISE

    @property
    def is_faster(self) -> bool:
        return self._is_consistent and max(self.high, self.quotient) < 1 / (1 + NOISE)

    @property
    def _is_consistent(self) -> bool:
        return self.low / (1 + ALIKE) <= self.quotient <= self.high * (1 + ALIKE)

    @property
    def is_noisy(self) -> bool:
        """Whether the timing shows neither that the speeds differ nor that they are alike."""
        ratios = self.low, self.high, self.quotient
        return not (self.is_slower or self.is_faster or all(1 / (1 + ALIKE) <= each <= 1 + ALIKE for each in ratios))

    @property
    def may_be_slower(self) -> bool:
        """Whether the model "after" is slower, or seems so in a timing that is too noisy to tell."""
        return self.is_slower or (self.is_noisy and self.ratio > 1 + NOISE)

    @property
    def verdict(self) -> str:
        if self.is_slower or self.is_faster:
            factor = float(f"{max(self.quotient, 1 / self.quotient):.2g}")
            return f"{factor:,g}× {'slower' if self.is_slower else 'faster'}"
        return "too noisy to tell" if self.is_noisy else "no measurable difference"


@dataclass(frozen=True)
class Kernel:
    """All runs of one op on one provider during one run of a model."""

    op: str
    provider: str
    count: int
    seconds: float


class Speed(NamedTuple):
    """The timing and the kernels of two models on one provider. The fields are described in `OnProvider`."""

    timing: Timing
    kernels: Mapping[str, tuple[Kernel, ...]]
    norm_share: float | None
    fallbacks: int
    copies: int


def measure_speed(
    runtime: Runtime, run: Run, models: Sequence[Staged], feeds: Feeds, seconds: float, norms: Collection[str] = ()
) -> Speed:
    """Time and profile two models as users run them, with the runtime's optimizations on.

    `norms` holds the names of the nodes and ops whose time counts towards `norm_share`.
    """
    times = time_both(runtime, run, models, feeds, seconds)
    runtime.job.progress(f"Profiling on {label(run.provider)}")
    events = {}
    for side, model in zip(_SIDES, models, strict=True):
        start(runtime, side, model, run, profile=True)
        events[side] = runtime.kernels(side, feeds)
        runtime.stop(side)
    moved = (0, 0) if run.provider == CPU else moved_to_cpu(*events.values())
    kernels = {side: _by_op(each) for side, each in events.items()}
    return Speed(times, kernels, _share(events["before"], norms), *moved)


def time_both(runtime: Runtime, run: Run, models: Sequence[Staged], feeds: Feeds, seconds: float) -> Timing:
    """Time two models in turns, for about so many seconds."""
    runtime.job.progress(f"Timing on {label(run.provider)}")
    for side, model in zip(_SIDES, models, strict=True):
        start(runtime, side, model, run)
    times = timing(*runtime.benchmark(list(_SIDES), run.provider, feeds, seconds))
    for side in _SIDES:
        runtime.stop(side)
    return times


def timing(before: Sequence[float], after: Sequence[float]) -> Timing:
    """Summarize paired run times, with a confidence interval for the median of their ratios.

    The interval is the sign test's, which assumes nothing about how run times are distributed.
    """
    ratios, count = sorted(b / a for a, b in zip(before, after, strict=True)), len(before)
    tails = np.cumsum([math.comb(count, k) / 2**count for k in range(count)])
    skip = max(int((2 * tails <= 1 - _CONFIDENCE).sum()) - 1, 0)
    return Timing(median(before), median(after), median(ratios), ratios[skip], ratios[-1 - skip], count)


def moved_to_cpu(before: Sequence[Event], after: Sequence[Event]) -> tuple[int, int]:
    """Count the fallbacks to the CPU, and the copies to and from the device, that a change adds.

    Only kernels that give floats count as fallbacks, since the runtime computes sizes on the CPU on purpose.
    """

    def fallen(events: Sequence[Event]) -> Counter[str]:
        return Counter(event.op for event in events if event.provider == CPU and event.gives_floats)

    def copies(events: Sequence[Event]) -> int:
        return sum(event.op.startswith("Memcpy") for event in events)

    return (fallen(after) - fallen(before)).total(), max(copies(after) - copies(before), 0)


def _share(events: Sequence[Event], norms: Collection[str]) -> float | None:
    """The share of the total time that the norms take, or None if there are no norms."""
    own = sum(event.seconds for event in events if event.node in norms or event.op in norms)
    return own / sum(event.seconds for event in events) if own else None


def _by_op(events: Sequence[Event]) -> tuple[Kernel, ...]:
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for event in events:
        times[event.op, event.provider].append(event.seconds)
    kernels = (Kernel(op, provider, len(each), sum(each)) for (op, provider), each in times.items())
    return tuple(sorted(kernels, key=lambda kernel: -kernel.seconds))
