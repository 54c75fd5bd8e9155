"""Compare one chain with one form of it, and both with the truth."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from normviz.files.weights import Array
from normviz.forms.form import Form
from normviz.forms.rewriter import Rewriter
from normviz.graph.liveness import needed_for
from normviz.measure import bench, providers
from normviz.measure.evidence import Evidence, Probe, Run
from normviz.measure.excerpt import Excerpt, declare, excerpt
from normviz.measure.inputs import read_inputs
from normviz.measure.metrics import Difference, difference
from normviz.measure.options import Options, precision_of
from normviz.measure.runtime import Feeds, RunError, Runtime, Staged

MEANS = (1, 10, 100, 1000)
TELLING_MEAN = 100
"""Far enough from zero to expose a one-pass variance, and within the reach of real activations."""

_TIMING_SECONDS = 0.4


class _Case(NamedTuple):
    name: str
    feeds: Feeds
    decides: bool
    mean: int | None = None
    is_real: bool = False


class FormMeter:
    """Measures forms one after another in one worker.

    `real` adds the activations that reach each chain, for which the model must run up to it.
    """

    def __init__(self, runtime: Runtime, rewriter: Rewriter, options: Options, *, real: bool) -> None:
        self._runtime, self._rewriter, self._options, self._real = runtime, rewriter, options, real
        self._given = read_inputs(options.inputs, rewriter.main)
        self._fetched: Feeds = {}
        """The latest activations. The forms of one match mostly need the same."""

    def compare(self, subject: str, form: Form) -> Evidence:
        runtime, options = self._runtime, self._options
        part = excerpt(form, self._rewriter.patch(form))
        notes, activations = providers.environment_notes(runtime), None
        try:
            activations = self._activations(part) if self._real else None
        except RunError as error:
            notes.append(f"No real activations: {error}")
        rng = np.random.default_rng(options.seed)
        feeds = activations if activations and self._given else part.random_inputs(rng)
        cases = list(_cases(part.data, feeds, activations, rng))
        models = runtime.stage(part.before), runtime.stage(part.after)
        runs = bench.on_each_provider(runtime, options, partial(self._measure, part, models, cases))
        if options.speed and any(run.probes and not run.timing and not run.failure for run in runs):
            notes.append(
                "ONNX Runtime cannot run the original nodes, so “before” is the NumPy reference and has no time."
            )
        inputs = {name: f"{array.dtype.name} {list(array.shape)}, seed {options.seed}" for name, array in feeds.items()}
        precision = precision_of({form.finding.dtype})
        tolerance = options.tolerance_for(precision)
        return Evidence(subject, precision, tolerance, inputs, runs, runtime.about["version"], tuple(notes))

    def _measure(
        self, part: Excerpt, models: tuple[Staged, Staged], cases: list[_Case], provider: str
    ) -> tuple[Run, Feeds]:
        runtime, ordinary, runs_before = self._runtime, cases[0].feeds, False
        runtime.job.progress(f"Comparing outputs on {providers.label(provider)}")
        with suppress(RunError):  # an ATen node, or an LRN that the runtime lacks
            providers.start(runtime, "before", models[0], provider, optimize=False)
            runs_before = bool(runtime.run("before", ordinary))
        try:
            providers.start(runtime, "after", models[1], provider, optimize=False)
            outputs = runtime.run("after", ordinary)
            probes = tuple(self._probe(part, case, runs_before=runs_before) for case in cases)
        except RunError as error:
            return Run(provider, failure=str(error)), {}
        run = Run(provider, outputs=(probes[0].difference,), probes=probes)
        if self._options.speed and runs_before:
            run = bench.with_speed(runtime, run, models, ordinary, _TIMING_SECONDS)
        return run, outputs

    def _probe(self, part: Excerpt, case: _Case, *, runs_before: bool) -> Probe:
        truth = part.form.reference({**part.constants, **case.feeds})
        before = self._runtime.run("before", case.feeds) if runs_before else truth
        after = self._runtime.run("after", case.feeds)

        def worst(expected: Mapping[str, Array], actual: Mapping[str, Array]) -> Difference:
            each = (difference(name, expected[name], actual[name]) for name in part.form.outputs)
            return max(each, key=lambda found: found.relative_error)

        x = case.feeds[part.data].astype(np.float64)
        offset = float(abs(x.mean()) / x.std()) if x.size and np.ptp(x) > 0 else None
        errors = worst(before, after), worst(truth, before), worst(truth, after)
        return Probe(case.name, offset, *errors, case.decides, case.mean, case.is_real)

    def _activations(self, part: Excerpt) -> Feeds:
        runtime, main, weights = self._runtime, self._rewriter.main, self._rewriter.model.weights
        if part.form.finding.scope is not main:
            raise RunError(
                "the chain lies in a nested graph or a function, whose tensors the runtime does not hand out."
            )
        if weights.missing:
            raise RunError(f"the weights file '{weights.missing[0]}' is missing.")
        if self._fetched.keys() != part.free.keys():
            runtime.job.progress("Running the model up to the chain")
            model = self._rewriter.skeleton()
            kept = [model.graph.node[node.index] for node in needed_for(main, part.free)]
            for field in ("node", "output", "value_info"):
                model.graph.ClearField(field)
            model.graph.node.extend(kept)
            model.graph.output.extend(declare(main, name) for name in part.free)
            providers.start(runtime, "before", runtime.stage(model, weights), providers.CPU, optimize=False)
            self._fetched = bench.first_run(runtime, main, self._given, self._options.seed)[1]
        return self._fetched


def _cases(x: str, feeds: Feeds, activations: Feeds | None, rng: np.random.Generator) -> Iterator[_Case]:
    noise, dtype = rng.standard_normal(feeds[x].shape), feeds[x].dtype

    def having(values: Array) -> Feeds:
        return {**feeds, x: np.asarray(values).astype(dtype)}

    is_float = dtype.kind not in "iu"
    yield _Case("ordinary", having(noise if is_float else abs(noise) * 30), decides=True, mean=0)
    if activations:
        yield _Case("real activations", activations, decides=True, is_real=True)
    if is_float:
        yield _Case("tiny", having(noise * 1e-3), decides=True)
        for mean in MEANS:
            yield _Case(f"mean {mean}", having(noise + mean), decides=False, mean=mean)
        yield _Case("constant", having(noise * 0 + 0.7), decides=False)
