"""Whether a change also holds as users run it: in a default session, with the runtime's optimizations on."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from normviz.measure.comparing import interface
from normviz.measure.comparing.evidence import DefaultSession, Outcome, Output
from normviz.measure.running.model_run import ModelRun
from normviz.measure.running.run import Run
from normviz.measure.running.runtime import Feeds, RunError
from normviz.providers.catalogue import label

JudgeOutputs = Callable[[Sequence[Feeds], Sequence[Feeds]], tuple[Output, ...]]
"""A function that judges the second list of outputs against the first. Both have one entry for each sample."""


def in_default_sessions(
    sides: tuple[ModelRun, ModelRun],
    samples: Sequence[Feeds],
    exact: tuple[Sequence[Feeds], Sequence[Feeds]],
    judge: JudgeOutputs,
) -> DefaultSession | None:
    """Run the changed model in a default session and judge its outputs. Return None if the provider lacks its kernels.

    `exact` has the outputs of both models with optimizations off. The change passes if its default session agrees with
    the original's outputs there. If it does not, the original is run in a default session too, to see whether the
    runtime's optimizations alter it in the same way.
    """
    runtime, provider = sides[1].runtime, sides[1].run.provider
    if sides[1].subject.lacks_kernels_on(provider):
        return None
    runtime.job.progress(f"Running a default session on {label(provider)}")
    before, after = (replace(side, run=Run.default(provider)) for side in sides)
    actual = _outputs_or_error(after, samples)
    rounds_otherwise = any(side.run.arithmetic.width for side in sides)
    found = () if isinstance(actual, RunError) else judge(exact[0], actual)
    if found and not rounds_otherwise and not _are_suspicious(found, lambda: judge(*exact)):
        return DefaultSession(found)
    is_runnable = before.subject.has_default_session_on(provider)
    expected = _outputs_or_error(before, samples) if is_runnable else RunError("it needs stand-ins")
    if isinstance(actual, RunError):
        is_to_blame = not isinstance(expected, RunError) and not interface.is_conversion(before.main, after.main)
        return DefaultSession((), str(actual), is_shared=isinstance(expected, RunError), is_to_blame=is_to_blame)
    if isinstance(expected, RunError):
        return DefaultSession(found)
    spoilt = [each for each in judge(exact[1], actual) if each.outcome == Outcome.DIFFERENT]
    return DefaultSession(judge(expected, actual), spoilt=max(spoilt, key=lambda each: each.error, default=None))


def _are_suspicious(outputs: Sequence[Output], unoptimized: Callable[[], Sequence[Output]]) -> bool:
    """Whether a default session's outputs differ, are broken, or magnify rounding only with optimizations on."""
    outcomes = {each.outcome for each in outputs}
    if outcomes & {Outcome.DIFFERENT, Outcome.BROKEN}:
        return True
    return Outcome.MAGNIFIED in outcomes and all(each.outcome != Outcome.MAGNIFIED for each in unoptimized())


def _outputs_or_error(model: ModelRun, samples: Sequence[Feeds]) -> list[Feeds] | RunError:
    try:
        return model.outputs(samples)
    except RunError as error:
        return error
