"""Run the branches of two models' Ifs, whichever their inputs would take."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from normviz.measure.inputs.samples import Sample
from normviz.measure.runtime import Feeds, RunError, Runtime
from normviz.measure.session import Session, arithmetic_on
from normviz.measure.subject import Subject
from normviz.measure.variants import steered

MAX_BRANCHES = 16


def forced_samples(before: Subject, after: Subject, first: Sample) -> tuple[list[Sample], list[str]]:
    """The first sample once for each branch, with the inputs that steer into it; and notes on what is left out."""
    ifs = steered.forks(before.main)
    if len(ifs) != len(steered.forks(after.main)):
        return [], ["The two models have different Ifs, so only the branches that the inputs take have run."]
    samples = [
        replace(first, name=f"the {name} of {node}", feeds={**first.feeds, **steered.settings(ifs, body)})
        for node in ifs
        for name, body in sorted(node.bodies.items(), reverse=True)
    ]
    notes = [f"Of {len(samples)} branches, only the first {MAX_BRANCHES} were forced to run."]
    return samples[:MAX_BRANCHES], notes if len(samples) > MAX_BRANCHES else []


def steerable(runtime: Runtime, subject: Subject, provider: str) -> Session:
    variant = steered.Steered(subject, arithmetic_on(provider, subject)).whole()
    return Session.of_variant(runtime, subject, variant, provider)


def trials(session: Session, samples: list[Sample]) -> Iterator[tuple[Sample, Feeds]]:
    """A branch may not run on inputs that would not have led to it."""
    for sample in samples:
        with suppress(RunError):
            yield sample, session.run(sample.feeds)
