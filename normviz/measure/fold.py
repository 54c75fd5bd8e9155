"""Compare one chain with its replacement, and both with the truth."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from normviz.errors import NormvizError
from normviz.files.weights import Array
from normviz.graph.liveness import needed_for
from normviz.measure import bench, providers
from normviz.measure.bench import Options
from normviz.measure.comparison import Comparison, precision_of, tolerance_for
from normviz.measure.excerpt import Excerpt, declare, excerpt
from normviz.measure.inputs import read_inputs
from normviz.measure.reference import reference
from normviz.measure.results import Probe, Run, difference
from normviz.measure.runtime import Feeds, RunError, Runtime, Staged
from normviz.plan import Offer, Plan
from normviz.recognize.finding import Kind

REAL = "real activations"
MEANS = (1, 10, 100, 1000)
_TIMING_SECONDS = 0.4


def compare_fold(runtime: Runtime, plan: Plan, offer: Offer, options: Options, *, real: bool = True) -> Comparison:
    """`real` adds the activations that reach the chain, for which the model must run up to it."""
    if (norm := offer.norm) is None:
        raise NormvizError(f"'{offer.id}' does not fold, so there is nothing to compare. {offer.refusal}")
    precision = precision_of({norm.dtype})
    tolerance, given = tolerance_for(precision, options.tolerance), read_inputs(options.inputs, plan.main)
    part = excerpt(norm, plan.replacement(norm, offer.opset), offer.opset)
    notes, activations = providers.environment_notes(runtime), None
    if real:
        try:
            activations = _activations(runtime, plan, part, given, options.seed)
        except RunError as error:
            notes.append(f"No real activations: {error}")
    rng = np.random.default_rng(options.seed)
    feeds = activations if activations and given else part.made_up(rng)
    cases = list(_cases(norm.x, feeds, activations, rng))
    models = runtime.stage(part.before), runtime.stage(part.after)
    runs = bench.on_each_provider(runtime, options, partial(_measure, runtime, part, models, cases, options.speed))
    if any(run.probes and run.timing is None and options.speed and not run.failure for run in runs):
        notes.append("ONNX Runtime cannot run the original nodes, so “before” is the NumPy reference and has no time.")
    is_slower = any(run.provider == providers.CPU and run.timing and run.timing.is_slower for run in runs)
    if is_slower and norm.kind == Kind.GROUP and plan.target == "standard":
        notes.append("The CPU provider has no kernel for this op. The target 'ort-cpu' offers a form made for it.")
    inputs = {name: f"{array.dtype.name} {list(array.shape)}, seed {options.seed}" for name, array in feeds.items()}
    return Comparison(offer.id, precision, tolerance, inputs, runs, runtime.about["version"], tuple(notes))


def _cases(
    x: str, feeds: Feeds, activations: Feeds | None, rng: np.random.Generator
) -> Iterator[tuple[str, Feeds, bool]]:
    """Each input by name, and whether the verdict rests on it."""
    noise, dtype = rng.standard_normal(feeds[x].shape), feeds[x].dtype

    def having(values: Array) -> Feeds:
        return {**feeds, x: np.asarray(values).astype(dtype)}

    is_float = dtype.kind not in "iu"
    yield "ordinary", having(noise if is_float else abs(noise) * 30), True
    if activations:
        yield REAL, activations, True
    if is_float:
        yield "tiny", having(noise * 1e-3), True
        yield from ((f"mean {mean}", having(noise + mean), False) for mean in MEANS)
        yield "constant", having(noise * 0 + 0.7), False


def _measure(
    runtime: Runtime,
    part: Excerpt,
    models: tuple[Staged, Staged],
    cases: list[tuple[str, Feeds, bool]],
    speed: bool,
    provider: str,
) -> tuple[Run, Mapping[str, Array]]:
    runtime.job.progress(f"Comparing outputs on {providers.label(provider)}")
    name, ordinary, runs_before = part.norm.end.output, cases[0][1], False
    with suppress(RunError):  # an ATen node, or an LRN that the runtime lacks
        providers.start(runtime, "before", models[0], provider, optimize=False)
        runs_before = bool(runtime.run("before", ordinary))
    probes, results = [], []
    try:
        providers.start(runtime, "after", models[1], provider, optimize=False)
        for case, feeds, decides in cases:
            truth, x = reference(part.norm, {**part.constants, **feeds}), feeds[part.norm.x].astype(np.float64)
            before = runtime.run("before", feeds)[name] if runs_before else truth
            after = runtime.run("after", feeds)[name]
            results.append(after)
            offset = float(abs(x.mean()) / x.std()) if x.size and np.ptp(x) > 0 else None
            gaps = difference(name, before, after), difference(name, truth, before), difference(name, truth, after)
            probes.append(Probe(case, offset, *gaps, decides))
    except RunError as error:
        return Run(provider, failure=str(error)), {}
    run = Run(provider, outputs=(probes[0].difference,), probes=tuple(probes))
    if speed and runs_before:
        run = bench.with_speed(runtime, run, models, ordinary, _TIMING_SECONDS)
    return run, {name: results[0]}


def _activations(runtime: Runtime, plan: Plan, part: Excerpt, given: Feeds, seed: int) -> Feeds:
    if part.norm.end.scope is not plan.main:
        raise RunError("the chain lies in a nested graph or a function, whose tensors the runtime does not hand out.")
    if plan.model.weights.missing:
        raise RunError(f"the weights file '{plan.model.weights.missing[0]}' is missing.")
    runtime.job.progress("Running the model up to the chain")
    model = plan.skeleton([])
    kept = [model.graph.node[node.index] for node in needed_for(plan.main, part.free)]
    for field in ("node", "output", "value_info"):
        model.graph.ClearField(field)
    model.graph.node.extend(kept)
    model.graph.output.extend(declare(plan.main, name) for name in part.free)
    providers.start(runtime, "before", runtime.stage(model, plan.model.weights), providers.CPU, optimize=False)
    return bench.first_run(runtime, plan.main, given, seed)[1]
