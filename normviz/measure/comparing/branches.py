"""Run the branches of two models' Ifs that their inputs would not take."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, islice
from typing import NamedTuple

from normviz.graph.index import Node
from normviz.measure.inputs.samples import Sample, Trial
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.runtime import Feeds, RunError
from normviz.measure.running.session import Session
from normviz.measure.running.subject import Subject
from normviz.measure.running.variants.steered import Steered

_MAX_RUNS = 16


class BranchResults(NamedTuple):
    """What two models gave when their Ifs were forced down the other branch."""

    trials: list[Trial]
    """The samples that force a branch, each with the original's outputs."""
    results: list[Feeds]
    """The changed model's outputs on the same samples."""
    notes: list[str]
    """Sentences for the user on the branches that were left out."""


def run_other_branches(before: ModelRun, after: ModelRun, first: Sample) -> BranchResults:
    """Run both models on the first sample again, with one If at a time sent down its other branch.

    A RunError from here means that the changed model fails.
    """
    if len(before.subject.forks) != len(after.subject.forks):
        return BranchResults(
            [], [], ["The two models have different Ifs, so only the branches that the inputs take ran."]
        )
    if not (samples := list(islice(_samples(before.subject, first), _MAX_RUNS + 1))):
        return BranchResults([], [], [])
    trials: list[Trial] = []
    notes = []
    if samples[_MAX_RUNS:]:
        notes.append(f"Only the first {_MAX_RUNS} of the branches that the inputs do not take were run.")
    with _session(before) as session:
        for sample in samples[:_MAX_RUNS]:
            try:
                trials.append((sample, session.run(sample.feeds)))
            except RunError:
                notes.append(f"The original cannot run {sample.name} on these inputs, so that was left out.")
    with _session(after) as session:
        return BranchResults(trials, [session.run(sample.feeds) for sample, _ in trials], notes)


def _samples(subject: Subject, first: Sample) -> Iterator[Sample]:
    """Yield copies of the first sample that each flip one If.

    An If inside others is reached only by flipping some of those too. Which ones is not known, so every combination is
    tried.
    """
    for node in subject.forks:
        around: list[Node] = [other for other in subject.forks if other is not node and node.lies_within([other])]
        for flipped in (each for count in range(len(around) + 1) for each in combinations(around, count)):
            name = f"the other branch of {' and '.join(map(str, (*flipped, node)))}"
            yield replace(first, name=name, feeds={**first.feeds, **Steered.flipping(subject, {*flipped, node})})


def _session(model: ModelRun) -> Session:
    return Session(model.runtime, model.subject, model.run, Steered(model.subject, model.run).whole())
