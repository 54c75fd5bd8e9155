"""Steps that the comparison of a form and that of a whole model share."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from normviz.errors import NormvizError
from normviz.files.weights import Array
from normviz.graph.index import Scope
from normviz.measure import providers
from normviz.measure.evidence import Kernel, Run
from normviz.measure.inputs import random_inputs
from normviz.measure.metrics import difference, timing
from normviz.measure.options import Options
from normviz.measure.runtime import Feeds, RunError, Runtime, Staged

SIDES = ("before", "after")


def on_each_provider(
    runtime: Runtime, options: Options, measure: Callable[[str], tuple[Run, Mapping[str, Array]]]
) -> tuple[Run, ...]:
    """`measure` gives the results on one provider, and the outputs "after" there."""
    runs, results = {}, {}
    for provider in providers.resolve(options.providers, runtime):
        try:
            runs[provider], results[provider] = measure(provider)
        except providers.UnavailableError as error:
            runs[provider] = Run(provider, unavailable=str(error))
        runtime.stop()
    if not results:
        raise NormvizError(" ".join(run.unavailable or "" for run in runs.values()))
    on_cpu = results.pop(providers.CPU, {})
    for provider, outputs in results.items():
        across = tuple(difference(name, on_cpu[name], outputs[name]) for name in on_cpu if name in outputs)
        runs[provider] = replace(runs[provider], against_cpu=across)
    return tuple(runs.values())


def with_speed(
    runtime: Runtime, run: Run, models: Sequence[Staged], feeds: Feeds, seconds: float, norms: Collection[str] = ()
) -> Run:
    """Time both sides as users run them, with the runtime's optimizations on. `norms` names nodes and ops."""
    name, kernels, share = providers.label(run.provider), {}, None
    runtime.job.progress(f"Timing on {name}")
    try:
        for side, model in zip(SIDES, models, strict=True):
            providers.start(runtime, side, model, run.provider, optimize=True)
        times = timing(*runtime.benchmark(list(SIDES), feeds, seconds))
        runtime.stop()
        runtime.job.progress(f"Profiling on {name}")
        for side, model in zip(SIDES, models, strict=True):
            providers.start(runtime, side, model, run.provider, optimize=True, profile=True)
            events = runtime.kernels(side, feeds)
            kernels[side] = _by_op(events)
            if side == "before" and norms and (total := sum(seconds for *_, seconds in events)):
                share = sum(seconds for node, op, _, seconds in events if node in norms or op in norms) / total
    except RunError as error:
        return replace(run, failure=f"With the runtime's optimizations on: {error}")
    return replace(run, timing=times, kernels=kernels, norm_share=share)


def first_run(
    runtime: Runtime, main: Scope, given: Feeds, seed: int, sampled: Collection[str] = ()
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Inputs that the session "before" accepts, and its outputs."""
    errors = []
    for feeds in random_inputs(main, given, seed):
        try:
            outputs = runtime.run("before", feeds, sampled)
            if outputs and all(array.dtype.kind == "f" and np.isnan(array).all() for array in outputs.values()):
                raise RunError("it gives nothing but NaN")
            return feeds, outputs
        except RunError as error:
            errors.append(error)
    if missing := [f"'{name}'" for name in feeds if name not in given]:
        raise RunError(
            f"The original model fails on random inputs ({errors[0]}). "
            f"Supply {', '.join(missing)} with inputs= or --inputs FILE.npz."
        )
    raise RunError(f"The original model fails on your inputs: {errors[0]}.")


def _by_op(events: list[tuple[str, str, str, float]]) -> tuple[Kernel, ...]:
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _, op, provider, seconds in events:
        times[op, provider].append(seconds)
    kernels = (Kernel(op, provider, len(each), sum(each)) for (op, provider), each in times.items())
    return tuple(sorted(kernels, key=lambda kernel: -kernel.seconds))
