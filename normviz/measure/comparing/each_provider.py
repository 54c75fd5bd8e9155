"""Steps that the comparison of a form and that of a whole model share."""

from collections.abc import Callable, Collection
from dataclasses import replace

from normviz.errors import NormvizError
from normviz.measure.comparing.evidence import OnProvider
from normviz.measure.options import Options
from normviz.measure.running import starting
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Feeds, RunError, Runtime
from normviz.measure.running.session import stage
from normviz.measure.running.subject import Subject
from normviz.measure.timing.speed import measure_speed
from normviz.providers.catalogue import CPU, has_kernels_of, label


def on_each_provider(
    runtime: Runtime, options: Options, measure: Callable[[str], OnProvider]
) -> tuple[OnProvider, ...]:
    results = []
    for provider in starting.chosen_providers(options, runtime):
        try:
            results.append(measure(provider))
        except starting.UnavailableError as error:
            why = starting.why_unavailable(error, provider, options)
            results.append(OnProvider(provider, unavailable=why, is_named=bool(options.providers)))
    if all(each.unavailable for each in results):
        raise NormvizError(" ".join(each.unavailable or "" for each in results))
    return tuple(results)


def exact_runs(runtime: Runtime, provider: str, before: Subject, after: Subject) -> tuple[ModelRun, ModelRun]:
    """The two sides of a comparison on one provider, each run as ONNX defines it, without optimizations."""
    first, second = (ModelRun(runtime, side, Run.exact(provider, side)) for side in (before, after))
    return first, second


def with_speed(
    runtime: Runtime,
    result: OnProvider,
    sides: tuple[Subject, Subject],
    feeds: Feeds,
    seconds: float,
    norms: Collection[str] = (),
) -> OnProvider:
    """Add the timing and the kernels of both sides to `result`, unless either does not run in a default session.

    `norms` holds the names of the nodes and ops whose time counts towards `norm_share`.
    """
    if not all(side.has_default_session_on(result.provider) for side in sides):
        return result
    run = Run.default(result.provider)
    try:
        speed = measure_speed(runtime, run, [stage(runtime, side, run) for side in sides], feeds, seconds, norms)
    except RunError:
        return result
    return replace(result, **speed._asdict())


def notes_on(results: Collection[OnProvider], before: Subject, after: Subject, options: Options) -> list[str]:
    """Sentences for the user on where the two sides were not run as they are, and on why a timing is missing."""
    notes = []
    if before.stand_ins:
        node = next(iter(before.stand_ins))
        notes.append(
            f"ONNX Runtime cannot run {node}, so on the original's side that op's definition ran in its place."
        )
    owners, ran = before.owners | after.owners, [each.provider for each in results if each.outputs]
    for owner in dict.fromkeys(owners.values()):
        if elsewhere := [provider for provider in ran if not has_kernels_of(provider, owner)]:
            ops = ", ".join(dict.fromkeys(node.proto.op_type for node in owners if owners[node] == owner))
            notes.append(
                f"Only {label(owner)} runs {ops}. On {label(elsewhere[0])} the same function ran in plain ops, "
                "which checks the graph but shows neither the kernels' speed nor their rounding."
            )
    if (before.has_16_bits or after.has_16_bits) and CPU in ran:
        notes.append(
            "On the CPU each 16-bit result was rounded, as on a GPU. "
            "A default session there computes in float32, and so hides any overflow."
        )
    if options.speed and any(each.outputs and not (each.timing or each.is_stand_in) for each in results):
        notes.append("There is no timing, since one of the two models does not run in a default session.")
    return notes
