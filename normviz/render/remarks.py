"""What a comparison says beside its verdict: on accuracy, on speed, and on what was not measured."""

from collections.abc import Iterator

from normviz.measure.comparing.evidence import Evidence, OnProvider, Probe
from normviz.measure.comparing.probes import TELLING_MEAN
from normviz.measure.precision import one_pass_error
from normviz.providers.catalogue import CPU, label
from normviz.render.numbers import counted, duration
from normviz.render.statement import Figure, Statement, Tone, figure
from normviz.render.verdicts import verdict


def remarks(evidence: Evidence) -> list[Statement]:
    """The statements on accuracy and speed, for each provider that started."""
    cards = [card for run in evidence.completed for card in (*_accuracy(run, evidence.tolerance), *_speed(run))]
    return [*of_one_pass(evidence), *cards]


def warnings(evidence: Evidence) -> list[Statement]:
    """The statements of a comparison that warn or report a failure, with the verdict first if it is one of them."""
    return [each for each in (verdict(evidence), *remarks(evidence)) if each.tone in ("warn", "bad")]


def of_one_pass(evidence: Evidence) -> list[Statement]:
    """A statement on whether the activations suit the one-pass variance of fused kernels, if that was checked.

    The statement is about the fold that fares worst, and names it.
    """
    checked = [each for each in evidence.folds or [evidence] if each.group_offset is not None]
    if not checked:
        return []
    worst = max(checked, key=lambda each: one_pass_error(each.group_offset or 0) / (each.tolerance or 1))
    offset, where = worst.group_offset or 0, f" in {worst.match}" if worst.match else ""
    detail = ["a group's mean reaches ", figure(offset), f" times its deviation{where}"]
    if (error := one_pass_error(offset)) > worst.tolerance:
        return [Statement("warn", "One-pass variance may cancel", [*detail, ", for an error of about ", figure(error)])]
    if evidence.fingerprint:
        return [Statement("good", "One-pass variance suits your inputs", detail)]
    return [Statement("plain", "One-pass variance holds on generated inputs", [*detail, ". Real ones may differ"])]


def not_measured(evidence: Evidence) -> list[Statement]:
    return [
        Statement("plain", f"{label(run.provider)} not measured", [run.unavailable])
        for run in evidence.runs
        if run.unavailable
    ]


def _accuracy(run: OnProvider, tolerance: float) -> Iterator[Statement]:
    if run.is_stand_in:  # Plain ops ran in place of the kernel, and their accuracy is not the kernel's.
        return
    worse = [probe for probe in run.probes if probe.is_worse(tolerance)]
    better = [probe for probe in run.probes if probe.is_better(tolerance)]
    if not (telling := worse or better or [probe for probe in run.probes if probe.mean]):
        return
    shown = max(telling, key=lambda probe: (probe.decides, probe.mean == TELLING_MEAN))
    with_nans = [probe.name for probe in worse if probe.adds_nans]
    after = "NaN" if shown.name in with_nans else figure(shown.error_after.error)
    detail = [f"{shown.name}: error ", figure(shown.error_before.error), " → ", after]
    if others := [name for name in with_nans if name != shown.name]:
        detail.append(f"; NaN at {' and '.join(others)}")
    where = _where(run, shown)
    if worse:
        yield Statement("warn", f"Less accurate{where}{', even NaN' if with_nans else ''}", detail)
    else:
        yield Statement("good", f"{'More' if better else 'As'} accurate{where}", detail)


def _where(run: OnProvider, probe: Probe) -> str:
    inputs = " at non-zero mean" if probe.mean else f" on {probe.name} inputs" if not probe.decides else ""
    return inputs if run.provider == CPU else f"{inputs} on {label(run.provider)}"


def _speed(run: OnProvider) -> Iterator[Statement]:
    if not (timing := run.timing):
        return
    detail = ["a run takes ", Figure(duration(timing.before)), " before, ", Figure(duration(timing.after)), " after"]
    if run.norm_share is not None:
        detail.append(f"; norms take {run.norm_share:.0%}")
    if run.fallbacks:
        detail.append(f"; the change moves {counted(run.fallbacks, 'node')} to the CPU")
    if run.copies:
        detail.append(f"; it adds {counted(run.copies, 'transfer')} to or from the device")
    if timing.is_noisy:
        detail.append(f"; the ratio lies between {timing.low:.2g} and {timing.high:.2g}")
    tone: Tone = "warn" if timing.may_be_slower else "good" if timing.is_faster else "plain"
    is_telling = timing.is_slower or timing.is_faster
    title = timing.verdict if is_telling else f"Speed: {timing.verdict}"
    yield Statement(tone, f"{title} on {label(run.provider)}", detail)
