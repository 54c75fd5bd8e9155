"""Compare two whole models: an original and its folded self, or any two files."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import onnx

from normviz.errors import NormvizError
from normviz.files.weights import Array, Weights
from normviz.forms.form import Form
from normviz.forms.rewriter import Rewriter
from normviz.graph.shapes import is_aten_norm
from normviz.measure import bench, providers
from normviz.measure.evidence import Evidence, Run
from normviz.measure.excerpt import declare
from normviz.measure.form import FormMeter
from normviz.measure.inputs import described, read_inputs
from normviz.measure.metrics import difference
from normviz.measure.options import Options, precision_of
from normviz.measure.runtime import Feeds, RunError, Runtime, Staged
from normviz.recognize.meaning import Kind

_TIMING_SECONDS = 1.5
_FUSED_NORMS = {f"{a}{b}LayerNormalization" for a in ("", "Skip", "Embed") for b in ("", "Simplified")}
_NORM_OPS = _FUSED_NORMS | set(Kind) - {Kind.CLIP}


def compare_folded(
    runtime: Runtime, subject: str, rewriter: Rewriter, forms: Mapping[str, Form], options: Options
) -> Evidence:
    """`forms` are the accepted ones, by the id of their match."""

    def each_alone() -> tuple[Evidence, ...]:
        meter = FormMeter(runtime, rewriter, replace(options, speed=False), real=False)
        return tuple(meter.compare(key, form) for key, form in forms.items())

    taps = {_result_of(form): key for key, form in forms.items() if form.finding.scope is rewriter.main}
    folded = rewriter.skeleton(forms.values())
    try:
        result = _Pair(runtime, rewriter, folded, rewriter.model.weights, taps, options).compare(subject)
    except RunError as error:
        anchors = [form.finding.anchor for form in forms.values()]
        if not any(is_aten_norm(anchor) or anchor.op in (Kind.LRN, Kind.GROUP) for anchor in anchors):
            raise
        note = f"{error} So the verdict rests on each fold alone, against a NumPy reference."
        folds = each_alone()
        return Evidence(subject, folds[0].precision, folds[0].tolerance, {}, (), folds[0].runtime, (note,), folds)
    if not forms:
        return replace(result, notes=(*result.notes, "No fold is accepted yet, so this is the model against itself."))
    if result.precision != "quantized":
        return result
    note = "Rounding in a quantized model magnifies harmless differences, so the verdict rests on each fold alone."
    return replace(result, notes=(*result.notes, note), folds=each_alone())


def _result_of(form: Form) -> str:
    statistics = {statistic.name for statistic in form.meaning.statistics}
    return [name for name in form.outputs if name not in statistics][-1]


def compare_models(runtime: Runtime, first: Rewriter, second: Rewriter, options: Options) -> Evidence:
    for what, a, b in (
        ("inputs", *({*each.main.inputs} - each.main.initializers.keys() for each in (first, second))),
        ("outputs", {*first.main.outputs}, {*second.main.outputs}),
    ):
        if a != b:
            raise NormvizError(f"The models have different {what}, {sorted(a)} and {sorted(b)}, so cannot be compared.")
    pair = _Pair(runtime, first, second.skeleton(), second.model.weights, {}, options)
    return pair.compare(f"{first.model.name} against {second.model.name}", second)


@dataclass
class _Pair:
    runtime: Runtime
    original: Rewriter
    after: onnx.ModelProto
    after_weights: Weights
    taps: Mapping[str, str]
    """Inner tensors to compare, and the fold that each is the output of."""
    options: Options

    def __post_init__(self) -> None:
        self.given = read_inputs(self.options.inputs, self.original.main)
        self.feeds: Feeds = {}
        self.before = self.original.skeleton()
        for node in self.original.main.nodes:  # so that the profile can tell the norms' nodes
            self.before.graph.node[node.index].name = node.name

    def compare(self, subject: str, *others: Rewriter) -> Evidence:
        nodes = [node for each in (self.original, *others) for node in each.main.walk()]
        is_quantized = any(mark in node.op for node in nodes for mark in ("Quantize", "QLinear", "Integer"))
        precision = "quantized" if is_quantized else precision_of({node.result.dtype for node in nodes})
        tolerance, seed = self.options.tolerance_for(precision), self.options.seed
        runs = bench.on_each_provider(self.runtime, self.options, self._measure)
        inputs = {name: described(name, array, self.given, seed) for name, array in self.feeds.items()}
        notes = tuple(providers.environment_notes(self.runtime))
        return Evidence(subject, precision, tolerance, inputs, runs, self.runtime.about["version"], notes)

    def _measure(self, provider: str) -> tuple[Run, Mapping[str, Array]]:
        runtime, name, main = self.runtime, providers.label(provider), self.original.main
        inner = [tap for tap in self.taps if tap not in main.returned]
        tapped = self._stage(inner)
        # The runtime's optimizer fuses some look-alikes wrongly, so outputs are compared without it.
        runtime.job.progress(f"Running the original on {name}")
        try:
            providers.start(runtime, "before", tapped[0], provider, optimize=False)
        except RunError as error:
            raise RunError(f"ONNX Runtime cannot load {self.original.model.name}: {error}.") from None
        self.feeds, before = bench.first_run(runtime, main, self.given, self.options.seed, inner)
        runtime.stop()
        runtime.job.progress(f"Running the changed model on {name}")
        try:
            providers.start(runtime, "after", tapped[1], provider, optimize=False)
            after = runtime.run("after", self.feeds, inner)
        except RunError as error:
            return Run(provider, failure=str(error)), {}
        outputs = tuple(difference(key, array, after.get(key)) for key, array in before.items() if key not in inner)
        drift = tuple(difference(fold, before[tap], after[tap]) for tap, fold in self.taps.items())
        run = Run(provider, outputs=outputs, drift=drift)
        if self.options.speed:
            norms = {node.name for finding in self.original.findings for node in finding.nodes} | _NORM_OPS
            run = bench.with_speed(runtime, run, self._stage([]), self.feeds, _TIMING_SECONDS, norms)
        return run, {key: array for key, array in after.items() if key not in inner}

    def _stage(self, extra_outputs: Collection[str]) -> list[Staged]:
        staged = []
        for skeleton, weights in ((self.before, self.original.model.weights), (self.after, self.after_weights)):
            model = onnx.ModelProto()
            model.CopyFrom(skeleton)
            model.graph.output.extend(declare(self.original.main, name) for name in extra_outputs)
            staged.append(self.runtime.stage(model, weights))
        return staged
