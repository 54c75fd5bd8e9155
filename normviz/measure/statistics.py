"""The statistics of one tensor: a weight, or an activation in a run of the model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from normviz.files.weights import Array
from normviz.graph.liveness import ScopedName
from normviz.measure.inputs.activations import Activations, can_be_fetched
from normviz.measure.inputs.samples import sampler_for
from normviz.measure.options import Options
from normviz.measure.running import ranges
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.run import IN_FLOAT32
from normviz.measure.running.runtime import RunError, Runtime
from normviz.measure.running.subject import Subject


@dataclass(frozen=True)
class Statistics:
    """The shape of a tensor, if it is known, and a summary of its values."""

    shape: tuple[int, ...] | None
    figures: dict[str, float]
    """The minimum, maximum, mean and standard deviation of the tensor's finite elements, by name, where known."""
    not_finite: int | None = 0
    """The number of elements that are NaN or infinite. It is None if there are some, but they were not counted."""

    @classmethod
    def of(cls, *samples: Array) -> Self:
        if samples[0].dtype.kind in "OUSc":
            return cls(samples[0].shape, {})
        wide = np.concatenate([sample.ravel() for sample in samples]).astype(np.float64)
        finite = wide[np.isfinite(wide)]
        if not finite.size:
            return cls(samples[0].shape, {}, wide.size)
        with np.errstate(all="ignore"):
            figures = {"min": finite.min(), "max": finite.max(), "mean": finite.mean(), "deviation": finite.std()}
        return cls(samples[0].shape, {name: float(each) for name, each in figures.items()}, wide.size - finite.size)


def statistics(runtime: Runtime, subject: Subject, place: ScopedName, options: Options) -> Statistics:
    """Run the model in float32, and return the statistics of one of its tensors.

    The runtime does not return the tensors of a nested graph, so for those only the range is given.
    """
    sampler, (scope, name) = sampler_for(runtime, subject, options), place
    if can_be_fetched(scope):
        return Statistics.of(*(each[name] for each in Activations(runtime, subject, [], sampler).of(scope, [name])))
    model = ModelRun(runtime, subject, IN_FLOAT32)
    with model.session() as session:
        samples = [sample.feeds for sample, _ in sampler.trials(session.run)]
    for each in (each for each in ranges.watch(model, samples) if each.place == place):
        return Statistics(None, {"min": each.low, "max": each.high}, None if each.has_nan else 0)
    raise RunError("these inputs do not reach it, or it lies in a nested graph and holds no floats.")
