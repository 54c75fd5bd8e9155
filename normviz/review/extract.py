"""Write a part of a model as a small model of its own, with real inputs and the outputs to expect."""

import difflib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from normviz.errors import NormvizError
from normviz.files.case import require_free, save_test_case
from normviz.files.paths import PathLike
from normviz.graph.cut import cut, inputs_of
from normviz.graph.index import Node, Scope
from normviz.graph.modules import Modules, results_of
from normviz.measure.inputs.samples import sampler_for
from normviz.measure.locating.locator import Origin
from normviz.measure.options import Options
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Feeds, Job, runtime
from normviz.measure.running.subject import Subject
from normviz.review.check import Check
from normviz.review.match import Match
from normviz.review.snapshot import Snapshot


def extract(
    snapshot: Snapshot, what: str | Match | Check | Origin | None, folder: PathLike, job: Job, options: Options
) -> Path:
    """Write a match, a module, a node or the origin of a check to a folder, as a small model with test data.

    An origin is saved with the very tensors on which it was found, and with the reference run's results as the expected
    outputs.
    """
    if isinstance(what, str | Match):
        return _extract_named(snapshot, what if isinstance(what, str) else what.id, folder, job, options)
    if (origin := what.origin if isinstance(what, Check) else what) is None:
        raise NormvizError("The check has found no origin, so there is nothing to extract.")
    if not isinstance(origin, Origin):
        raise NormvizError(
            f"Expected a match, the path of a module or the origin of a check, not {type(what).__name__}."
        )
    return _save(origin.part.subject, origin.part.inputs, origin.part.expected, folder)


def _extract_named(snapshot: Snapshot, name: str, folder: PathLike, job: Job, options: Options) -> Path:
    """Extract the match, module or node of this name from the model as it was exported.

    The expected outputs come from a run on the CPU with optimizations off.
    """
    main, subject = snapshot.rewriter.main, Subject(snapshot.source, snapshot.rewriter.main)
    nodes = list(dict.fromkeys(node.outermost for node in nodes_named(snapshot, name)))
    inputs = inputs_of(main, nodes)
    outputs = [each for each in results_of(main, nodes) if not main.fact(each).constant] or list(nodes[-1].outputs[:1])
    if container := next((each for each in (*inputs, *outputs) if main.fact(each).container), None):
        raise NormvizError(f"'{name}' cannot be cut out at '{container}', which is no tensor. Name a module around it.")
    require_free(folder)
    with runtime(job) as worker:
        job.progress("Running the model")
        model = ModelRun(worker, subject, Run())
        with model.session() as session:
            (sample, _), *_ = sampler_for(worker, subject, options).trials(session.run)
        given = model.tensors(inputs, sample.feeds)
        return _save(subject, given, model.tensors(outputs, given), folder)


def _save(subject: Subject, inputs: Feeds, outputs: Feeds, folder: PathLike) -> Path:
    with np.errstate(over="ignore"):  # An overflow in float16 may be the very fault that is to be shown.
        return save_test_case(
            cut(subject.model.proto, subject.main, inputs, outputs), subject.model, (inputs, outputs), folder
        )


def nodes_named(snapshot: Snapshot, name: str) -> Sequence[Node]:
    main = snapshot.rewriter.main
    if choices := snapshot.plan.by_id.get(name):
        return choices.finding.nodes
    modules = Modules(main)
    if nodes := [node for node in main.nodes if node.name == name] or modules.nodes_of(name):
        return nodes
    if name and name in main.producers:
        return [main.producers[name]]
    raise NormvizError(_unknown(name, main, modules, list(snapshot.plan.by_id)))


def _unknown(name: str, main: Scope, modules: Modules, ids: Sequence[str]) -> str:
    if len(several := modules.ending_in(name)) > 1:
        return f"Several modules end in '{name}', such as '{several[0]}' and '{several[1]}'. Give more of the path."
    near = difflib.get_close_matches(name, [*ids, *modules.paths, *(node.name for node in main.nodes)], 1)
    hint = f"Did you mean '{near[0]}'?" if near else "'normviz scan' lists the matches, and the Model view the rest."
    return f"The model has no match, module or node '{name}'. {hint}"
