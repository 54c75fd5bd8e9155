"""The functions that `import normviz` offers."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

from normviz.decisions import Decisions, read_decisions
from normviz.errors import NormvizError, OutputsDifferError
from normviz.measure.bench import Options
from normviz.measure.comparison import Comparison
from normviz.measure.inputs import Inputs
from normviz.measure.runtime import DEFAULT_TIMEOUT, Job, runtime
from normviz.measure.whole import compare_models
from normviz.model.inference import Shapes
from normviz.model.source import Source, open_model
from normviz.plan import Plan
from normviz.review import PathLike, Review

EXAMPLES = {
    "vae": "A small Stable Diffusion VAE decoder: 14 GroupNorms",
    "unet": "A small diffusion UNet: GroupNorms and LayerNorms",
    "bert": "A small BERT: spelt-out LayerNorms",
    "llama": "A small Llama: RMSNorms",
    "groupnorm": "One GroupNorm from PyTorch",
    "groupnorm-keras": "One channels-last GroupNorm from Keras",
    "gamma-on-width": "A trap: gamma runs along the wrong axis",
    "clip-rank": "A trap: Max and Min that raise the rank",
    "lrn-even": "A trap: an LRN with an even window",
}


def example(name: str = "vae") -> Path:
    """The path of a bundled model."""
    if name not in EXAMPLES:
        raise NormvizError(f"There is no example {name!r}. Choose from {', '.join(EXAMPLES)}.")
    return Path(__file__).with_name("examples") / f"{name}.onnx"


def load(
    source: Source, target: str = "standard", max_opset: int | None = None, shapes: Shapes | None = None
) -> Review:
    """Find the norms of a model, without reading its weights.

    `source` is a path, bytes, an `onnx.ModelProto` or an `onnx_graphsurgeon.Graph`. No fold raises the opset
    past `max_opset`. `shapes` promises sizes that the graph does not prove, as in `{"x": [1, 3, None, None]}`.
    """
    return Review(Plan(open_model(source), target, max_opset, shapes))


def resume(
    source: Source, decisions: PathLike | None, target: str | None, max_opset: int | None, shapes: Shapes | None
) -> tuple[Review, list[str]]:
    """A review with the decisions of a file, and those that do not apply. The file fills in missing settings."""
    stored = Decisions() if decisions is None else read_decisions(decisions)
    max_opset = stored.max_opset if max_opset is None else max_opset
    review = load(source, target or stored.target, max_opset, shapes or stored.shapes)
    return review, [] if decisions is None else review.load_decisions(decisions)


def fold(
    source: Source,
    output: PathLike,
    target: str | None = None,
    max_opset: int | None = None,
    shapes: Shapes | None = None,
    *,
    decisions: PathLike | None = None,
    verify: bool = False,
    inputs: Inputs | None = None,
    tolerance: float | None = None,
) -> Review:
    """Apply every exact fold, or those that a decisions file accepts, and save.

    With `verify`, outputs are compared on the CPU first; if they differ, `OutputsDifferError` is raised and
    nothing is written.
    """
    review, leftovers = resume(source, decisions, target, max_opset, shapes)
    for sentence in leftovers:
        warnings.warn(sentence, stacklevel=2)
    if decisions is None:
        review.accept_all()
    if (
        verify
        and not (found := review.compare(inputs=inputs, providers="cpu", tolerance=tolerance, speed=False)).passed
    ):
        raise OutputsDifferError(f"Nothing was written. {found!r}")
    review.save(output)
    return review


def compare(
    before: Source,
    after: Source,
    *,
    inputs: Inputs | None = None,
    providers: str | Sequence[str] | None = None,
    python: PathLike | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    speed: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
    progress: Callable[[str], object] = lambda message: None,
) -> Comparison:
    """Measure the outputs and times of two models with the same inputs and outputs."""
    first, second = (Plan(open_model(source), "standard", None, None) for source in (before, after))
    with runtime(Job(python, timeout, progress)) as worker:
        return compare_models(worker, first, second, Options(inputs, providers, tolerance, seed, speed))
