"""How long each node of a model takes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from normviz.errors import NormvizError
from normviz.graph.index import Node
from normviz.measure.inputs.samples import sampler_for
from normviz.measure.options import Options
from normviz.measure.running import starting
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import RunError, Runtime
from normviz.measure.running.session import Session
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.named import Named
from normviz.providers.catalogue import CPU, label

_KEY = "profiled"
_CONTROL_FLOW = ("If", "Loop", "Scan")
"""The ops that are left out of a profile, since their time is that of their bodies, which are listed too."""


@dataclass(frozen=True)
class Profile:
    """The time that each node of a model took on one provider."""

    provider: str
    seconds: Mapping[Node, float]
    total: float
    """The seconds of all kernels, including those that the runtime inserted itself and that belong to no node."""
    has_stand_ins: bool
    """Whether plain ops ran in the place of some that the provider lacks."""
    input_shapes: Mapping[str, tuple[int, ...]]
    """The shape of each input on which the model was timed."""


def profile(runtime: Runtime, subject: Subject, options: Options) -> Profile:
    """Time each node of the model, on a GPU if one starts.

    The runtime's optimizations are off, since a fused kernel belongs to no single node.
    """
    reasons = []
    for provider in sorted(starting.chosen_providers(options, runtime), key=lambda name: name == CPU):
        try:
            return _on(provider, runtime, subject, options)
        except starting.UnavailableError as error:
            reasons.append(str(error))
        except RunError as error:
            raise RunError(f"{subject.model.name} does not run on {label(provider)}: {error}") from None
    raise NormvizError(" ".join(reasons))


def _on(provider: str, runtime: Runtime, subject: Subject, options: Options) -> Profile:
    runtime.job.progress(f"Profiling on {label(provider)}")
    run = Run(provider=provider)
    variant = Named(subject, run)
    with Session(runtime, subject, run) as session:
        (sample, _), *_ = sampler_for(runtime, subject, options).trials(session.run)
    starting.start(
        runtime, _KEY, runtime.stage(variant.whole(), subject.model.weights, is_variant=True), run, profile=True
    )
    events = [event for event in runtime.kernels(_KEY, sample.feeds) if event.op not in _CONTROL_FLOW]
    seconds: dict[Node, float] = defaultdict(float)
    for event in (event for event in events if event.node in variant.origins):
        seconds[variant.origins[event.node]] += event.seconds
    has_stand_ins = not subject.has_default_session_on(provider)
    shapes = {name: array.shape for name, array in sample.feeds.items()}
    return Profile(provider, dict(seconds), sum(event.seconds for event in events), has_stand_ins, shapes)
