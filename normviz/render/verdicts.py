"""The verdict of a comparison, in words."""

import math
from dataclasses import replace

from normviz.measure.comparing.evidence import FAR, WORSE, Divergence, Evidence, Outcome, Output, Run
from normviz.measure.running.starting import ANY_GPU, CPU, label
from normviz.render.numbers import counted
from normviz.render.statement import Statement, figure


def verdict(evidence: Evidence) -> Statement:
    """The one statement that says whether it passed, and on what grounds."""
    if failure := _failure(evidence):
        return failure
    if not evidence.completed:
        return Statement("warn", "Inconclusive", [evidence.notes[0].rstrip(".")])
    run, output = _telling(evidence)
    if output and output.outcome == Outcome.DIFFERENT:
        return _different(run, output, evidence.divergence)
    for fold in sorted(evidence.folds, key=lambda fold: fold.verdict != "different"):
        if not fold.passed:
            own = verdict(fold)
            return Statement(own.tone, own.title, [f"in the fold of {fold.match}, ", *own.detail])
    if parting := evidence.parting:
        detail = [
            f"after {parting.name} the two are apart by Δ ",
            figure(parting.error),
            ", which no rounding explains",
        ]
        return Statement("bad", "Inner tensors differ", detail)
    if evidence.verdict == "inconclusive":
        return Statement("warn", "Inconclusive", _why_inconclusive(evidence))
    assert output
    return _passing(evidence, output)


def _passing(evidence: Evidence, output: Output) -> Statement:
    if evidence.verdict == "better":
        card = _better(evidence)
    else:
        card = _resting_on_folds(evidence, output) if evidence.rests_on_folds else _same(evidence, output)
    if evidence.lacks_cuda:
        return replace(card, title=f"{card.title}, not run on CUDA")
    if left_out := [label(run.provider) for run in evidence.runs if run.unavailable and run.provider != ANY_GPU]:
        return replace(card, detail=[*card.detail, f"; not checked on {' or '.join(left_out)}"])
    return card


def _failure(evidence: Evidence) -> Statement | None:
    run = next((run for run in evidence.runs if run.failure), None)
    return Statement("bad", f"Does not run on {label(run.provider)}", [run.failure]) if run and run.failure else None


def _telling(evidence: Evidence) -> tuple[Run, Output | None]:
    """The output with the outcome that counts, and of those the one that is furthest off."""

    def urgency(found: tuple[Run, Output]) -> tuple[int, float]:
        return found[1].outcome.rank, -found[1].error / (found[1].tolerance or 1)

    pairs = [(run, output) for run in evidence.completed for output in run.deciding]
    return min(pairs, key=urgency) if pairs else (evidence.completed[0], None)


def _gap(output: Output) -> list[str]:
    """Such as "Δ 3e-6, tolerance 1e-4"."""
    if output.is_discrete:
        count = round(output.error * output.size)
        if not count:
            return [f"'{output.name}' is equal"]
        return [f"{count:,} of {counted(output.size, 'value')} off, by up to ", figure(output.max_abs_error)]
    if output.nans_after > output.nans_before:
        return [f"NaN in {output.nans_after:,} of {counted(output.size, 'value')}"]
    return ["Δ ", figure(output.error), ", tolerance ", figure(output.tolerance)]


def _different(run: Run, output: Output, divergence: Divergence | None) -> Statement:
    where = "" if run.provider == CPU else f" on {label(run.provider)}"
    on = f"{output.sample} inputs" if run.probes and not output.sample.startswith("real") else output.sample
    detail = [f"{output.mismatch}"] if output.mismatch else [f"'{output.name}' on {on}: ", *_gap(output)]
    if output.error > output.relative_error and not output.is_discrete:
        detail.append(", with its largest values set aside")
    if output.error_before and output.error_after and WORSE * output.error_after < output.error_before:
        detail += ["; it is nearer to float64, but still ", figure(output.error_after), " off"]
    if not output.mismatch and _agrees_on_real(run):
        detail.append(". It agrees on the real activations, so it is right only if no such values can reach it")
    if drifted := [fold.name for fold in run.drift if fold.error > output.tolerance and not output.is_discrete]:
        detail.append(f"; the tensors first part at or before {drifted[0]}")
    if divergence and divergence.origin is not None:
        start = f"; they start to part at '{divergence.tensor}', in region {divergence.origin + 1} of their diff"
        detail += [f"{start} ({divergence.summary}), by Δ ", figure(divergence.errors[divergence.origin])]
        detail += [] if divergence.is_sure else [", or in a region before it that shares no result"]
    return Statement("bad", f"Outputs differ{where}", detail)


def _agrees_on_real(run: Run) -> bool:
    return {probe.difference.outcome for probe in run.probes if probe.is_real} == {Outcome.SAME}


def _why_inconclusive(evidence: Evidence) -> list[str]:
    if cause := next((run.no_kernel for run in evidence.runs if run.no_kernel), None):
        return [cause]
    if cause := next((run.unchecked for run in evidence.runs if run.unchecked), None):
        return [f"the chain does not run by itself, so there is nothing to compare with: {cause}"]
    if evidence.may_cancel:
        reach = figure(evidence.group_offset or 0), " times its deviation"
        return [
            "a group's mean reaches ",
            *reach,
            ", too much for CUDA's one-pass variance. Reject this fold, or run it there",
        ]
    by_outcome = {output.outcome: output for run in evidence.completed for output in reversed(run.deciding)}
    if output := by_outcome.get(Outcome.BROKEN):
        errors = figure(output.error_before or 0), " before and ", figure(output.error_after or 0), " after"
        advice = ". 'normviz audit' or review.audit() says where float16 breaks"
        return [f"'{output.name}' is garbage on both sides: its error against float64 is ", *errors, advice]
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
    return [f"'{output.name}' ", *differs, ", but a nudge as small as rounding moves the original's ", *moves]


def _resting_on_folds(evidence: Evidence, output: Output) -> Statement:
    real = all(any(probe.is_real for run in fold.runs for probe in run.probes) for fold in evidence.folds)
    why = _magnified(output) if output.outcome == Outcome.MAGNIFIED else ["an output is empty on these inputs"]
    basis = f". So the verdict rests on {counted(len(evidence.folds), 'fold')} alone"
    basis += ", on real activations" if real else ", in a nested graph on random inputs"
    if all(fold.verdict == "better" for fold in evidence.folds):
        return Statement("good", "Same, fold by fold", [*why, f"{basis}: each is nearer to float64 than its chain"])
    return Statement("good", "Same, fold by fold", [*why, f"{basis}: at worst Δ ", figure(evidence.difference)])


def _better(evidence: Evidence) -> Statement:
    """It names the first output that was much worse before."""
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
    detail = _gap(output)
    if output.error > output.tolerance:
        detail.append("; rounding moves the original as much")
    if nans := sum(each.nans_before for each in evidence.outputs):
        return Statement(
            "warn", "Same outputs, NaNs included", [f"{nans:,} NaNs before and after; elsewhere ", *detail]
        )
    if (far := max((each.error_after or 0 for each in evidence.outputs), default=0)) > FAR * evidence.tolerance:
        return Statement("warn", "Same outputs, but inaccurate", [*detail, "; both are ", figure(far), " from float64"])
    if (unrounded := max(run.unrounded or 0 for run in evidence.runs)) > evidence.tolerance:
        on_cpu = "; as the CPU provider runs them, Δ is ", figure(unrounded)
        return Statement("warn", "Same outputs, with true rounding", [*detail, *on_cpu])
    return Statement("good", "Same outputs", detail)
