"""The verdict of a comparison, in words."""

import math
from collections.abc import Sequence
from dataclasses import replace

from normviz.measure.comparing.evidence import FAR, WORSE, Evidence, OnProvider, Outcome, Output
from normviz.measure.locating.locator import SHARE, Origin
from normviz.providers.catalogue import ANY_GPU, CPU, label
from normviz.render.numbers import counted
from normviz.render.origin import nodes_text, place_text
from normviz.render.statement import Statement, figure

_NOTICEABLE = 1e-2
"""The error above which outputs that pass are no longer called the same."""
_MARKEDLY = 1.1
"""How many times larger a noticeable error must be in a default session for the verdict to give that one too."""


def verdict(evidence: Evidence) -> Statement:
    """The one statement that says whether a comparison passed, and on what grounds."""
    if failure := _failure(evidence):
        return failure
    if not evidence.completed:
        return Statement("warn", "Inconclusive", [evidence.notes[0].rstrip(".")])
    run, output = _telling(evidence)
    if output and output.outcome == Outcome.DIFFERENT:
        return _different(run, output, evidence)
    for fold in sorted(evidence.folds, key=lambda fold: fold.verdict != "different"):
        if not fold.passed and not fold.origin:
            own = verdict(fold)
            return Statement(own.tone, own.title, [f"in the fold of {fold.match}, ", *own.detail])
    if origin := evidence.origin:
        return _of_origin(evidence, origin)
    if evidence.verdict == "inconclusive":
        return Statement("warn", "Inconclusive", _why_inconclusive(evidence))
    assert output
    return _passing(evidence, output)


def _of_origin(evidence: Evidence, origin: Origin) -> Statement:
    """The failing verdict that names the nodes at which the two models start to differ.

    It is used where the outputs cannot show a difference, and where a fold's result is near its chain's but breaks the
    model's outputs all the same.
    """
    off = "off by Δ ", figure(origin.own_error)
    if evidence.match and origin.harm is not None:
        return Statement(
            "bad", "Breaks the outputs", ["its result is ", *off, ", which makes Δ ", figure(origin.harm), " there"]
        )
    divergence = evidence.divergence
    place = f"{nodes_text(origin)} ({divergence.summary})" if divergence and divergence.summary else place_text(origin)
    return Statement(
        "bad", "Inner tensors differ", [f"the result of {place} is ", *off, ", which no rounding explains"]
    )


def _passing(evidence: Evidence, output: Output) -> Statement:
    if evidence.verdict == "better":
        card = _better(evidence)
    else:
        card = _resting_on_folds(evidence, output) if evidence.rests_on_folds else _same(evidence, output)
    if evidence.lacks_kernels:
        return replace(card, title=f"{card.title}, not run on {label(evidence.written_for)}")
    if fault := next(filter(None, map(_fault_of_the_runtime, evidence.completed)), None):
        return Statement("warn", f"{card.title}, but wrong in a default session", [*card.detail, *fault])
    if left_out := [label(run.provider) for run in evidence.runs if run.unavailable and run.provider != ANY_GPU]:
        return replace(card, detail=[*card.detail, f"; not checked on {' or '.join(left_out)}"])
    return card


def _fault_of_the_runtime(run: OnProvider) -> list[str]:
    """Describe a fault that a default session has with the original and the changed model alike, if there is one."""
    blame = ". The change is not to blame; 'normviz check' finds the cause"
    if run.default and run.default.failure:
        return [f". Neither runs in a default session on {label(run.provider)} ({run.default.failure})", blame]
    if run.default and (output := run.default.spoilt):
        how = f". On {label(run.provider)} such a session puts '{output.name}' off by Δ "
        return [how, figure(output.error), ", in the original too", blame]
    return []


def _failure(evidence: Evidence) -> Statement | None:
    for run in evidence.runs:
        if run.failure:
            return Statement("bad", f"Does not run on {label(run.provider)}", [run.failure])
        if run.default and run.default.failure and run.default.is_to_blame:
            return Statement(
                "bad", f"Does not run in a default session on {label(run.provider)}", [run.default.failure]
            )
    return None


def _telling(evidence: Evidence) -> tuple[OnProvider, Output | None]:
    """The output that decides the verdict, with its provider's results.

    Of the outputs whose outcome ranks first, it is the one with the largest error relative to its tolerance. One of a
    default session counts only if none has that outcome with optimizations off.
    """

    def urgency(found: tuple[OnProvider, Output]) -> tuple[int, bool, float]:
        run, output = found
        return output.outcome.rank, output not in run.unoptimized, -output.error / (output.tolerance or 1)

    pairs = [(run, output) for run in evidence.completed for output in run.deciding]
    return min(pairs, key=urgency) if pairs else (evidence.completed[0], None)


def gap_of(output: Output) -> list[str]:
    """Say how far an output is off, in pieces of text such as "Δ 3e-6, tolerance 1e-4"."""
    if output.is_discrete:
        count = round(output.error * output.size)
        if not count:
            return [f"'{output.name}' is equal"]
        return [f"{count:,} of {counted(output.size, 'value')} off, by up to ", figure(output.max_abs_error)]
    if output.nans_after > output.nans_before:
        return [f"NaN in {output.nans_after:,} of {counted(output.size, 'value')}"]
    share = " of the spread" if output.is_by_spread else ""
    choices = [f"; {choices_text(output)}"] if output.changed_choices else []
    return ["Δ ", figure(output.error), f"{share}, tolerance ", figure(output.tolerance), *choices]


def choices_text(output: Output) -> str:
    return f"{output.changed_choices:,} of {counted(output.choices, 'top choice')} changed"


def _different(run: OnProvider, output: Output, evidence: Evidence) -> Statement:
    where = "" if output in run.unoptimized else " in a default session"
    where += "" if run.provider == CPU else f" on {label(run.provider)}"
    on = f"{output.sample} inputs" if run.probes and not output.sample.startswith("real") else output.sample
    detail = [f"{output.mismatch}"] if output.mismatch else [f"'{output.name}' on {on}: ", *gap_of(output)]
    if output.error > output.relative_error and not output.is_discrete and not output.is_by_spread:
        detail.append(", with its largest values set aside")
    if output.error_before and output.error_after and WORSE * output.error_after < output.error_before:
        detail += ["; it is nearer to float64, but still ", figure(output.error_after), " off"]
    if not output.mismatch and _agrees_on_real(run):
        detail.append(". It agrees on the real activations, so it is right only if no such values can reach it")
    detail += _where_they_differ(evidence)
    if (usual := evidence.usual_tolerance) and not output.mismatch:
        detail += [". The second model has a lower precision, for which a tolerance of ", figure(usual), " is usual"]
        detail.append(". Give that to allow for it" if evidence.difference <= usual else "")
    return Statement("bad", f"Outputs differ{where}", detail)


def _where_they_differ(evidence: Evidence) -> list[str]:
    divergence, origin = evidence.divergence, evidence.origin
    if divergence and divergence.origin is not None:
        region = divergence.match or f"region {divergence.origin + 1} of their diff ({divergence.summary})"
        own = divergence.ranking.own_errors.get(divergence.origin)
        if own is not None and (origin is None or own > min(evidence.tolerance, SHARE * evidence.difference)):
            return [f"; the most harm comes from {region}, whose own error is Δ ", figure(own)]
        return [f"; they start to differ in {region}", *([", by Δ ", figure(origin.own_error)] if origin else [])]
    if origin and not evidence.match:
        place = f"in the fold of {origin.match}" if origin.match else f"at {nodes_text(origin)}"
        return [f"; they start to differ {place}, by Δ ", figure(origin.own_error)]
    return []


def _agrees_on_real(run: OnProvider) -> bool:
    return {probe.difference.outcome for probe in run.probes if probe.is_real} == {Outcome.SAME}


def _why_inconclusive(evidence: Evidence) -> list[str]:
    if reason := next(filter(None, map(_why_on_provider, evidence.runs)), None):
        return reason
    if evidence.unreached:
        return [evidence.unreached[0]]
    if evidence.may_cancel:
        reach = figure(evidence.group_offset or 0), " times its deviation"
        return [
            "a group's mean reaches ",
            *reach,
            f", too much for {label(evidence.written_for)}'s one-pass variance. Reject this fold, or run it there",
        ]
    defaults = (output for run in evidence.completed if run.default for output in run.default.outputs)
    broken = [output for output in defaults if output.outcome == Outcome.BROKEN]
    return why_outputs_show_nothing([*(output for run in evidence.completed for output in run.deciding), *broken])


def _why_on_provider(run: OnProvider) -> list[str]:
    name = label(run.provider)
    if run.is_named:
        return [f"you asked for {'a GPU' if run.provider == ANY_GPU else name}, which did not start"]
    if run.lacks_given:
        return ["generated inputs cannot show the fault that this form may have, so it must be tried on real ones"]
    if run.no_kernel or run.unchecked:
        return [
            run.no_kernel or f"the chain does not run by itself, so there is nothing to compare with: {run.unchecked}"
        ]
    if run.default and run.default.failure and not run.default.is_shared:
        return [
            f"the second model does not run in a default session on {name} ({run.default.failure})",
            ". Name a provider that has its types",
        ]
    if output := run.far_from_cpu:
        advice = ". The original is as far off there, so the change is not to blame; 'normviz check' finds the node"
        return [f"{name} is far from the CPU: '{output.name}' has ", *gap_of(output), advice]
    return []


def why_outputs_show_nothing(outputs: Sequence[Output]) -> list[str]:
    by_outcome = {output.outcome: output for output in reversed(outputs)}
    if output := by_outcome.get(Outcome.BROKEN):
        errors = figure(output.error_before or 0), " before and ", figure(output.error_after or 0), " after"
        advice = ". 'normviz audit' or review.audit() says where float16 breaks"
        return [f"'{output.name}' is wrong in both models: its error against float64 is ", *errors, advice]
    if output := by_outcome.get(Outcome.NOT_FINITE):
        return [f"'{output.name}' is all NaN or infinite on both sides, which shows nothing. Try other inputs"]
    if output := by_outcome.get(Outcome.MAGNIFIED):
        advice = ". For folds, use --verify or a review, which check each alone; for a float16 copy, the audit"
        return [*_magnified(output), advice]
    empty = by_outcome.get(Outcome.NONE_SELECTED) or by_outcome.get(Outcome.EMPTY)
    what = f"'{empty.name}' is empty" if empty else "there is no output"
    return [f"{what} on both sides, which shows nothing. Give inputs that suit the model"]


def _magnified(output: Output) -> list[str]:
    moves = ["by ", figure(output.nudged or 0)] if math.isfinite(output.nudged or 0) else ["as much"]
    differs = ["changes its shape"] if output.mismatch else ["differs by ", figure(output.error)]
    return [f"'{output.name}' ", *differs, ", but one rounding step in the inputs moves the original's ", *moves]


def _resting_on_folds(evidence: Evidence, output: Output) -> Statement:
    real = all(any(probe.is_real for run in fold.runs for probe in run.probes) for fold in evidence.folds)
    why = _magnified(output) if output.outcome == Outcome.MAGNIFIED else ["an output is empty on these inputs"]
    basis = f". So the verdict rests on {counted(len(evidence.folds), 'fold')} alone"
    basis += ", on real activations" if real else ", in a nested graph on random inputs"
    if all(fold.verdict == "better" for fold in evidence.folds):
        return Statement("good", "Same, fold by fold", [*why, f"{basis}: each is nearer to float64 than its chain"])
    return Statement("good", "Same, fold by fold", [*why, f"{basis}: at worst Δ ", figure(evidence.difference)])


def _better(evidence: Evidence) -> Statement:
    """The verdict "better", which names the first improved output that was about as far off before as the worst."""
    better = [output for run in evidence.completed for output in run.deciding if output.outcome == Outcome.BETTER]
    most = max(output.error_before or 0 for output in better)
    output = next(output for output in better if 2 * (output.error_before or 0) >= most)
    errors = figure(output.error_before or 0), " to ", figure(output.error_after or 0)
    detail = [f"the error of '{output.name}' against float64 falls from ", *errors]
    if evidence.rests_on_folds:
        detail.append(". Other outputs cannot tell, so each fold was checked on its real activations")
    if any((each.error_after or 0) > FAR * each.tolerance for each in better):
        return Statement("warn", "Better outputs, but still inaccurate", detail)
    return Statement("good", "Better outputs", detail)


def _same(evidence: Evidence, output: Output) -> Statement:
    detail = gap_of(output)
    if output.error > output.tolerance:
        detail.append("; rounding moves the original as much")
    if nans := sum(each.nans_before for each in evidence.outputs):
        return Statement(
            "warn", "Same outputs, NaNs included", [f"{nans:,} NaNs before and after; elsewhere ", *detail]
        )
    if (far := max((each.error_after or 0 for each in evidence.outputs), default=0)) > FAR * evidence.tolerance:
        return Statement("warn", "Same outputs, but inaccurate", [*detail, "; both are ", figure(far), " from float64"])
    defaults = (each.error for run in evidence.completed if run.default for each in run.default.outputs)
    if (as_run := max(defaults, default=0)) > max(_NOTICEABLE, _MARKEDLY * output.error):
        detail += ["; Δ ", figure(as_run), " in a default session"]
    if not output.changed_choices and (
        logits := next((each for each in evidence.outputs if each.changed_choices), None)
    ):
        detail.append(f"; in '{logits.name}', {choices_text(logits)}")
    return Statement("good", "Within the tolerance" if output.error > _NOTICEABLE else "Same outputs", detail)
