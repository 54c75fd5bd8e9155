"""All that one comparison measured, and the rule by which it passes."""

from dataclasses import dataclass

from normviz.measure.results import Difference, Run, Timing


@dataclass(frozen=True, repr=False)
class Evidence:
    subject: str
    precision: str
    tolerance: float
    inputs: dict[str, str]
    """What each input was, in words."""
    runs: tuple[Run, ...]
    """One for each provider, unavailable ones included."""
    runtime: str
    """The version of ONNX Runtime."""
    notes: tuple[str, ...] = ()
    folds: tuple["Evidence", ...] = ()
    """Checks of single folds. If there are any, the verdict rests on them and not on the outputs' values."""

    @property
    def completed(self) -> list[Run]:
        return [run for run in self.runs if not run.unavailable]

    @property
    def outputs(self) -> tuple[Difference, ...]:
        """On the first provider that started."""
        return self.completed[0].outputs if self.completed else ()

    @property
    def timing(self) -> Timing | None:
        """On the first provider that started."""
        return self.completed[0].timing if self.completed else None

    @property
    def difference(self) -> float:
        """The largest difference that the verdict rests on, as a share of its output's range."""
        if self.folds:
            return max(fold.difference for fold in self.folds)
        deciding = [probe.difference for run in self.runs for probe in run.probes if probe.decides]
        return max((d.share for d in (*deciding, *(d for run in self.runs for d in run.outputs))), default=0)

    @property
    def passed(self) -> bool:
        if any(run.failure or any(output.mismatch for output in run.outputs) for run in self.runs):
            return False
        return all(fold.passed for fold in self.folds) if self.folds else self.difference <= self.tolerance
