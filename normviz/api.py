"""The functions that `import normviz` offers."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from normviz.collector import collector_paused
from normviz.errors import NormvizError, OutputsDifferError
from normviz.families.changes import align, family_of
from normviz.families.choice import FamilyNames, chosen_families
from normviz.families.rules.rule import Rule
from normviz.files.paths import PathLike
from normviz.files.save import require_writable
from normviz.files.source import Model, Source, open_model
from normviz.graph.inference import ShapeOverrides
from normviz.graph.loaded import LoadedModel
from normviz.measure.options import Dims, Inputs, Options
from normviz.measure.running.runtime import DEFAULT_TIMEOUT, Job
from normviz.printable import printable
from normviz.review import notices
from normviz.review.check import Check
from normviz.review.comparison import Comparison
from normviz.review.decisions import Decisions, read_decisions
from normviz.review.diff import Diff, compare_two
from normviz.review.plan import Plan
from normviz.review.precision import AS_EXPORTED, Precision
from normviz.review.progress import shown
from normviz.review.review import Review
from normviz.rewrite.family import Family
from normviz.targets import DEFAULT_TARGET, target_named


def load(
    source: Source,
    target: str = DEFAULT_TARGET,
    max_opset: int | None = None,
    shapes: ShapeOverrides | None = None,
    *,
    families: FamilyNames | None = None,
    rules: Iterable[Rule] = (),
    precision: str | None = None,
    changes: Source | None = None,
) -> Review:
    """Find what can be folded in a model. Its large weights stay on disk.

    `source` is a path, bytes, an `onnx.ModelProto` or an `onnx_graphsurgeon.Graph`. No fold raises the opset
    past `max_opset`, and the target "portable" lowers the model to it. `shapes` overrides sizes that the graph does
    not prove, as in `{"x": [1, 3, None, None]}`. `families` says what to look for: the norms unless
    it names others, or is "all". `rules` are further things to look for.

    With `precision="float16"` the model is converted too, and "float16-io" includes its inputs and outputs.
    `Review.recommend` then finds and repairs what would break.

    `changes` is a second model, such as a quantized or optimized copy. Each region in which it differs is a match too.
    """
    chosen = chosen_families(families, rules, changes)
    review = _review(open_model(source), target, max_opset, shapes, AS_EXPORTED.named(precision), chosen)
    _warn(notices.of_settings(review.snapshot().plan))
    return review


def resume(
    source: Source,
    decisions: PathLike | None,
    target: str | None,
    max_opset: int | None,
    shapes: ShapeOverrides | None,
    precision: str | None,
    families: FamilyNames | None,
    rules: Iterable[Rule],
    changes: Source | None,
) -> tuple[Review, list[str]]:
    """Load a model and apply a decisions file, if one is given. The file fills in the settings that are missing.

    Returns the review, and warnings about the file, such as on decisions that do not apply.
    """
    stored = Decisions() if decisions is None else read_decisions(decisions)
    model = open_model(source)
    second = stored.second_model(model.path) if changes is None else changes
    if isinstance(second, Path) and changes is None and not second.is_file():
        raise NormvizError(
            f"{decisions} reviews the changes of {second}, which is gone. Name it with changes=, or --changes."
        )
    chosen = chosen_families(stored.families if families is None else families, rules, second)
    review = _review(model, *stored.filling_in(target, max_opset, shapes, precision), chosen)
    return review, [] if decisions is None else review.load_decisions(decisions)


def require_some_apply(review: Review, decisions: PathLike, leftovers: list[str]) -> None:
    """Raise if none of the decisions of a file applies to the model, since it is then the wrong file."""
    if leftovers and all(match.status in ("open", "refused") for match in review.matches):
        raise NormvizError(f"None of the decisions in {decisions} applies to this model.")


def fold(
    source: Source,
    output: PathLike,
    target: str | None = None,
    max_opset: int | None = None,
    shapes: ShapeOverrides | None = None,
    *,
    families: FamilyNames | None = None,
    rules: Iterable[Rule] = (),
    precision: str | None = None,
    changes: Source | None = None,
    decisions: PathLike | None = None,
    verify: bool = False,
    inputs: Inputs | None = None,
    dims: Dims | None = None,
    tolerance: float | None = None,
    progress: Callable[[str], object] | None = None,
) -> Review:
    """Apply every exact fold, or those that a decisions file accepts, and save.

    With `verify`, outputs are compared first, on the CPU and on the target's provider if that starts; unless that
    passes, `OutputsDifferError` is raised and nothing is written.

    With a `precision` the model is also converted, repaired and always measured, and `Review.conversion` has the
    result. Its progress shows in a notebook or a terminal, unless `progress` takes the messages.

    With `changes` and without `decisions`, it also takes the changes that `Review.recommend` chooses.
    """
    review, leftovers = resume(source, decisions, target, max_opset, shapes, precision, families, rules, changes)
    snapshot, is_asked = review.snapshot(), inputs is not None or dims is not None or tolerance is not None
    _warn([*notices.of_settings(snapshot.plan), *leftovers])
    chooses_changes = snapshot.plan.changes is not None and decisions is None
    if is_asked and not (verify or snapshot.plan.precision.converts or chooses_changes):
        raise NormvizError("inputs=, dims= and tolerance= have no effect without verify=True, a precision or changes.")
    review.keep(inputs)
    require_writable(output, snapshot.source, review.snapshot().kept)
    if decisions is None:
        review.accept_all()
    else:
        require_some_apply(review, decisions, leftovers)
    if chooses_changes:
        review.recommend(inputs=inputs, dims=dims, tolerance=tolerance, progress=progress)
    options = Options(inputs, tolerance=tolerance, speed=False, dims=dims, drift=False)
    options = replace(options, usual_providers=snapshot.target.verified_on)
    if snapshot.plan.precision.converts:
        with shown(progress) as show:
            review.converting.complete(Job(progress=show), options, is_asked=is_asked or verify)
        review.converting.require_passed(review.snapshot())
    if verify:
        found = review.results.measure_model(
            review.snapshot(), Job() if progress is None else Job(progress=progress), options
        )
        if not found.passed:
            raise OutputsDifferError(f"Nothing was written. {found!r}")
    review.save(output)
    return review


def compare(
    before: Source,
    after: Source,
    *,
    inputs: Inputs | None = None,
    dims: Dims | None = None,
    providers: str | Sequence[str] | None = None,
    python: PathLike | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    speed: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[str], object] = lambda message: None,
) -> Comparison:
    """Measure the outputs and times of two models with the same inputs and outputs.

    If the outputs differ, the result names the changed region that does the most harm.
    """
    options = Options(inputs, providers, tolerance, seed, speed, dims)
    return compare_with(before, after, Job(python, timeout, progress), options)


def compare_with(before: Source, after: Source, job: Job, options: Options) -> Comparison:
    return compare_two(LoadedModel(open_model(before)), LoadedModel(open_model(after)), job, options)


def check(
    source: Source,
    *,
    inputs: Inputs | None = None,
    dims: Dims | None = None,
    expected: Inputs | None = None,
    providers: str | Sequence[str] | None = None,
    python: PathLike | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[str], object] = lambda message: None,
) -> Check:
    """Run one model on each provider, with optimizations on and off, and compare each run with the CPU.

    The result names the nodes where a run starts to differ. `expected` has tensors that were saved elsewhere for these
    inputs, by the name of a tensor or the path of a module.
    """
    return load(source).check(
        inputs=inputs,
        dims=dims,
        expected=expected,
        providers=providers,
        python=python,
        tolerance=tolerance,
        seed=seed,
        timeout=timeout,
        progress=progress,
    )


def diff(before: Source, after: Source) -> Diff:
    """Find what has changed between two models, by their structure and weights. Names and order do not count."""
    with collector_paused():
        return Diff(align(LoadedModel(open_model(before)), LoadedModel(open_model(after))))


def review_of(
    found: Diff, target: str, max_opset: int | None, shapes: ShapeOverrides | None, families: Sequence[Family]
) -> Review:
    """The review of a diff's regions, and of what these further families find. It shares the diff's measurements."""
    first, chosen = found.changes.first, [*families, family_of(found.changes.second, found.changes)]
    return Review(
        Plan(LoadedModel(first.model, shapes) if shapes else first, chosen, target_named(target), max_opset), found
    )


def _review(
    model: Model,
    target: str,
    max_opset: int | None,
    shapes: ShapeOverrides | None,
    precision: Precision,
    families: Sequence[Family],
) -> Review:
    chosen = target_named(target)
    with collector_paused():
        return Review(Plan(LoadedModel(model, shapes), families, chosen, max_opset, precision))


def _warn(sentences: list[str]) -> None:
    for sentence in sentences:
        warnings.warn(printable(sentence), stacklevel=3)
