"""Compare two whole models: an original and its folded self, or any two files."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import onnx

from normviz.errors import NormvizError
from normviz.files.weights import Array, Weights
from normviz.graph.shapes import is_aten_norm
from normviz.measure import bench, providers
from normviz.measure.bench import Options
from normviz.measure.comparison import Comparison, precision_of, tolerance_for
from normviz.measure.excerpt import declare
from normviz.measure.fold import compare_fold
from normviz.measure.inputs import described, read_inputs
from normviz.measure.results import Run, difference
from normviz.measure.runtime import Feeds, RunError, Runtime, Staged
from normviz.plan import Offer, Plan
from normviz.recognize.finding import Kind
from normviz.render.numbers import counted

_TIMING_SECONDS = 1.5
_NORM_OPS = {*Kind, *(f"{a}{b}LayerNormalization" for a in ("", "Skip", "Embed") for b in ("", "Simplified"))} - {
    Kind.CLIP
}


def compare_folded(runtime: Runtime, plan: Plan, accepted: list[Offer], options: Options) -> Comparison:
    subject = f"{plan.model.name} with {counted(len(accepted), 'fold')}"
    taps = {norm.end.output: offer.id for offer in accepted if (norm := offer.norm) and norm.end.scope is plan.main}
    try:
        result = _Pair(runtime, plan, plan.skeleton(accepted), plan.model.weights, taps, options).compare(subject)
    except RunError as error:
        anchors = [offer.finding.anchor for offer in accepted]
        if not any(is_aten_norm(anchor) or anchor.op in (Kind.LRN, Kind.GROUP) for anchor in anchors):
            raise
        note = f"{error} So the verdict rests on each fold alone, against a NumPy reference."
        folds = _check_each(runtime, plan, accepted, options)
        first = folds[0]
        return Comparison(subject, first.precision, first.tolerance, {}, (), first.runtime, (note,), folds)
    if not accepted:
        return replace(result, notes=(*result.notes, "No fold is accepted yet, so this is the model against itself."))
    if result.precision != "quantized":
        return result
    note = "Rounding in a quantized model magnifies harmless differences, so the verdict rests on each fold alone."
    return replace(result, notes=(*result.notes, note), folds=_check_each(runtime, plan, accepted, options))


def compare_models(runtime: Runtime, first: Plan, second: Plan, options: Options) -> Comparison:
    for what, a, b in (
        ("inputs", *({*plan.main.inputs} - plan.main.initializers.keys() for plan in (first, second))),
        ("outputs", {*first.main.outputs}, {*second.main.outputs}),
    ):
        if a != b:
            raise NormvizError(f"The models have different {what}, {sorted(a)} and {sorted(b)}, so cannot be compared.")
    pair = _Pair(runtime, first, second.skeleton([]), second.model.weights, {}, options)
    return pair.compare(f"{first.model.name} against {second.model.name}", second)


def _check_each(runtime: Runtime, plan: Plan, offers: list[Offer], options: Options) -> tuple[Comparison, ...]:
    quick = replace(options, speed=False)
    return tuple(compare_fold(runtime, plan, offer, quick, real=False) for offer in offers)


@dataclass
class _Pair:
    runtime: Runtime
    plan: Plan
    after: onnx.ModelProto
    after_weights: Weights
    taps: Mapping[str, str]
    """Inner tensors to compare, and the fold that each is the output of."""
    options: Options

    def __post_init__(self) -> None:
        self.given = read_inputs(self.options.inputs, self.plan.main)
        self.feeds: Feeds = {}
        self.before = self.plan.skeleton([])
        for node in self.plan.main.nodes:  # so that the profile can tell the norms' nodes
            self.before.graph.node[node.index].name = node.name

    def compare(self, subject: str, *others: Plan) -> Comparison:
        nodes = [node for plan in (self.plan, *others) for node in plan.main.walk()]
        is_quantized = any(mark in node.op for node in nodes for mark in ("Quantize", "QLinear", "Integer"))
        precision = "quantized" if is_quantized else precision_of({node.result.dtype for node in nodes})
        tolerance, seed = tolerance_for(precision, self.options.tolerance), self.options.seed
        runs = bench.on_each_provider(self.runtime, self.options, self._measure)
        inputs = {name: described(name, array, self.given, seed) for name, array in self.feeds.items()}
        notes = tuple(providers.environment_notes(self.runtime))
        return Comparison(subject, precision, tolerance, inputs, runs, self.runtime.about["version"], notes)

    def _measure(self, provider: str) -> tuple[Run, Mapping[str, Array]]:
        runtime, name, main = self.runtime, providers.label(provider), self.plan.main
        inner = [tap for tap in self.taps if tap not in main.returned]
        tapped = self._stage(inner)
        # The runtime's optimizer fuses some look-alikes wrongly, so outputs are compared without it.
        runtime.job.progress(f"Running the original on {name}")
        try:
            providers.start(runtime, "before", tapped[0], provider, optimize=False)
        except RunError as error:
            raise RunError(f"ONNX Runtime cannot load {self.plan.model.name}: {error}.") from None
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
            norms = {node.name for offer in self.plan.offers for node in offer.finding.nodes} | _NORM_OPS
            run = bench.with_speed(runtime, run, self._stage([]), self.feeds, _TIMING_SECONDS, norms)
        return run, {key: array for key, array in after.items() if key not in inner}

    def _stage(self, extra_outputs: Collection[str]) -> list[Staged]:
        staged = []
        for original, weights in ((self.before, self.plan.model.weights), (self.after, self.after_weights)):
            model = onnx.ModelProto()
            model.CopyFrom(original)
            model.graph.output.extend(declare(self.plan.main, name) for name in extra_outputs)
            staged.append(self.runtime.stage(model, weights))
        return staged
