"""Choose the providers to measure on, and open sessions that really have them."""

import re
from collections.abc import Sequence

from normviz.errors import NormvizError
from normviz.measure.options import Options
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import RunError, Runtime, Staged
from normviz.providers import catalogue
from normviz.providers.catalogue import ANY_GPU, CPU, KNOWN, NO_GPU


class UnavailableError(NormvizError):
    """A provider did not start. The message gives the cause and the fix."""


def chosen_providers(options: Options, runtime: Runtime) -> list[str]:
    """The full names of the providers that the user named, or else of the usual ones.

    "gpu" stands for the first GPU provider that the runtime offers.
    """
    offered = [name for name, each in KNOWN.items() if each.is_gpu and name in runtime.about["providers"]]
    if runtime.job.python and not options.providers:  # A user names another Python for the provider that it adds.
        offered += [name for name in KNOWN if name != CPU and name in runtime.about["providers"]]
    names = {spelling: name for name in (*runtime.about["known"], *KNOWN) for spelling in catalogue.spellings(name)}
    names["gpu"] = next(iter(offered), ANY_GPU)
    if unknown := [each for each in options.wanted_providers if str(each).lower() not in names]:
        usual = ", ".join(each.label.lower() for each in KNOWN.values())
        raise NormvizError(f"There is no provider {unknown[0]!r}. Use gpu, {usual} or a full name.")
    return list(dict.fromkeys(names[each.lower()] for each in options.wanted_providers))


def start(runtime: Runtime, key: str, model: Staged, run: Run, *, profile: bool = False) -> None:
    """Open a session on the run's provider, or raise. The runtime itself would silently fall back to the CPU."""
    provider = catalogue.provider(run.provider)
    if run.provider not in runtime.about["providers"]:
        raise UnavailableError(catalogue.how_to_get(run.provider, runtime.about["platform"]))
    if run.provider != CPU:
        runtime.launch({} if run.is_optimized else provider.exact_variables)
    try:
        if runtime.start(key, model, run, profile=profile):
            return
        said = runtime.log()
    except RunError as error:
        said = [*runtime.log(), str(error)]
        if run.provider == CPU or _starts(runtime, key, run):
            raise
    runtime.stop(key)
    needs = f" It needs {provider.needs}." if provider.needs else ""
    raise UnavailableError(f"{provider.label} did not start: {_cause(said)}.{needs}")


def why_unavailable(error: UnavailableError, provider: str, options: Options) -> str:
    """Why a provider did not start. A user who has no GPU and asked for none is not told how to install one."""
    return NO_GPU if provider == ANY_GPU and not options.providers else str(error)


def environment_notes(runtime: Runtime) -> list[str]:
    notes = [f"The plugin {name} did not load: {error}" for name, error in runtime.about["broken_plugins"].items()]
    if len(wheels := runtime.about["wheels"]) > 1:
        notes.append(
            f"The environment holds {' and '.join(wheels)}, which overwrite each other's files. "
            "Uninstall them all, then install one."
        )
    return notes


def _starts(runtime: Runtime, key: str, run: Run) -> bool:
    """Whether the provider starts with a trivial model. If it does, an earlier failure was due to the model."""
    try:
        return runtime.start(key, runtime.simplest_model, run)
    except RunError:
        return False


def _cause(said: Sequence[str]) -> str:
    """Extract from the runtime's messages why a provider did not start.

    The runtime names a missing library in the middle of a long line, and ends with general advice.
    """
    text = " ".join(said)
    if missing := re.search(r"([\w.+-]+): cannot open shared object|depends on \"([^\"]+)\" which is missing", text):
        return f"the library {missing[1] or missing[2]} was not found"
    if failure := re.search(r"\w+ failure \d+: ([^;]+?) ;", text):
        return failure[1]
    return said[-1] if said else "the runtime gave no reason"
