"""Steps that the comparison of a form and that of a whole model share."""

from collections.abc import Callable, Collection
from dataclasses import replace

from normviz.errors import NormvizError
from normviz.measure.comparing.evidence import Run
from normviz.measure.metrics import difference
from normviz.measure.options import Options
from normviz.measure.running import starting as providers
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import as_declared_on, stage
from normviz.measure.running.subject import Subject
from normviz.measure.timing import speed as timing


def on_each_provider(
    runtime: Runtime, options: Options, measure: Callable[[str], tuple[Run, Feeds]]
) -> tuple[Run, ...]:
    """`measure` gives the results on one provider, and the outputs "after" there."""
    runs, results = {}, {}
    for provider in providers.resolve(options.providers, runtime):
        try:
            runs[provider], results[provider] = measure(provider)
        except providers.UnavailableError as error:
            runs[provider] = Run(provider, unavailable=str(error))
    if not results:
        raise NormvizError(" ".join(run.unavailable or "" for run in runs.values()))
    on_cpu = results.pop(providers.CPU, {})
    for provider, outputs in results.items():
        across = tuple(difference(name, on_cpu[name], outputs[name]) for name in on_cpu if name in outputs)
        runs[provider] = replace(runs[provider], against_cpu=across)
    return tuple(runs.values())


def with_speed(
    runtime: Runtime,
    run: Run,
    sides: tuple[Subject, Subject],
    feeds: Feeds,
    seconds: float,
    norms: Collection[str] = (),
) -> Run:
    """A side that does not run as it is has no time. `norms` names nodes and ops."""
    if sides[0].stand_ins or sides[0].lacks_cuda_ops_on(run.provider) or run.is_stand_in:
        return run
    models = [stage(runtime, side, as_declared_on(run.provider)) for side in sides]
    try:
        return replace(run, **timing.measure_speed(runtime, run.provider, models, feeds, seconds, norms)._asdict())
    except RunError as error:
        if not _runs_optimized(runtime, sides[0], run.provider, feeds):
            return run
        return replace(run, failure=f"With the runtime's optimizations on: {error}")


def run_of(provider: str, after: Subject) -> Run:
    """Before anything is measured."""
    return Run(provider, is_stand_in=after.lacks_cuda_ops_on(provider))


def notes_on(runs: Collection[Run], before: Subject, after: Subject, options: Options) -> list[str]:
    """How the two sides were run, where that is not as they are."""
    notes = []
    if before.stand_ins:
        node = next(iter(before.stand_ins))
        notes.append(
            f"ONNX Runtime cannot run {node}, so on the original's side that op's definition ran in its place."
        )
    elsewhere = [run for run in runs if run.outputs and run.provider not in providers.RUN_CUDA_OPS]
    if elsewhere and (nodes := [*before.cuda_only, *after.cuda_only]):
        ops = ", ".join(dict.fromkeys(node.proto.op_type for node in nodes))
        notes.append(
            f"Only CUDA runs {ops}. On {providers.label(elsewhere[0].provider)} the same function ran in plain ops, "
            "which checks the graph but shows neither the kernels' speed nor their rounding."
        )
    if (before.has_16_bits or after.has_16_bits) and any(run.provider == providers.CPU for run in runs):
        notes.append(
            "On the CPU each 16-bit result was rounded, as on a GPU. "
            "ONNX Runtime's CPU provider alone would compute in float32, and hide any overflow."
        )
    if options.speed and any(run.outputs and not (run.timing or run.failure or run.is_stand_in) for run in runs):
        notes.append("The original does not run as it is, so there is no timing.")
    return notes


def _runs_optimized(runtime: Runtime, subject: Subject, provider: str, feeds: Feeds) -> bool:
    try:
        providers.start(runtime, "before", stage(runtime, subject, as_declared_on(provider)), provider, optimize=True)
        runtime.run("before", feeds)
    except RunError:
        return False
    return True
