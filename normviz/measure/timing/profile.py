"""How long each node of a model takes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from normviz.errors import NormvizError
from normviz.graph.index import Node
from normviz.measure.options import Options
from normviz.measure.running import starting as providers
from normviz.measure.running.runtime import RunError, Runtime
from normviz.measure.running.session import Session, as_declared_on, sampler_for
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.named import Named

_KEY = "profiled"
_CONTROL_FLOW = ("If", "Loop", "Scan")
"""Their time is that of their bodies, which are listed too."""


@dataclass(frozen=True)
class Profile:
    provider: str
    seconds: Mapping[Node, float]
    total: float
    """With the kernels that the runtime has put in of its own, which belong to no node."""
    has_stand_ins: bool
    """Whether plain ops ran in the place of some that the provider lacks."""


def profile(runtime: Runtime, subject: Subject, options: Options) -> Profile:
    """On a GPU if one starts, and with the runtime's optimizations off, since a fused kernel belongs to no one node."""
    reasons = []
    for provider in sorted(providers.resolve(options.providers, runtime), key=lambda name: name == providers.CPU):
        try:
            return _on(provider, runtime, subject, options)
        except providers.UnavailableError as error:
            reasons.append(str(error))
        except RunError as error:
            raise RunError(f"{subject.model.name} does not run on {providers.label(provider)}: {error}") from None
    raise NormvizError(" ".join(reasons))


def _on(provider: str, runtime: Runtime, subject: Subject, options: Options) -> Profile:
    runtime.job.progress(f"Profiling on {providers.label(provider)}")
    variant = Named(subject, as_declared_on(provider))
    staged = runtime.stage(variant.whole(), subject.model.weights, is_variant=True)
    with Session(runtime, subject, staged, provider) as session:
        (sample, _), *_ = sampler_for(runtime, subject, options).trials(session.run, varied=False)
    providers.start(runtime, _KEY, staged, provider, optimize=False, profile=True)
    events = [event for event in runtime.kernels(_KEY, sample.feeds) if event.op not in _CONTROL_FLOW]
    seconds: dict[Node, float] = defaultdict(float)
    for event in (event for event in events if event.node in variant.origins):
        seconds[variant.origins[event.node]] += event.seconds
    has_stand_ins = bool(subject.stand_ins) or subject.lacks_cuda_ops_on(provider)
    return Profile(provider, dict(seconds), sum(event.seconds for event in events), has_stand_ins)
