"""Matches, decisions and undo: the one object that every front end holds."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import onnx

from normviz import pages
from normviz.decisions import Decision, Decisions, read_decisions
from normviz.errors import NormvizError
from normviz.files.paths import PathLike
from normviz.files.save import save, save_text
from normviz.files.weights import tensors
from normviz.match import Match, Status
from normviz.measure.bench import Options
from normviz.measure.comparison import Comparison
from normviz.measure.inputs import Inputs
from normviz.measure.record import Record
from normviz.measure.runtime import DEFAULT_TIMEOUT, Job
from normviz.measure.verdicts import is_no_worse
from normviz.plan import Offer, Plan
from normviz.render.markup import styled
from normviz.render.numbers import counted


class Review:
    """The matches of one model and the user's decisions on them. Get one from `normviz.load`.

    Each call that changes decisions is one step for `undo`. The model itself is never changed.
    """

    def __init__(self, plan: Plan) -> None:
        # Decisions on matches that this export or target lacks are kept too, so that saving loses none.
        self._decisions: dict[str, Decision] = {}
        self._history: list[dict[str, Decision]] = []
        self._observers: list[Callable[[], None]] = []
        self._adopt(plan)

    @property
    def matches(self) -> list[Match]:
        """In graph order, look-alikes included."""
        return list(self._matches.values())

    @property
    def target(self) -> str:
        """Setting it looks at the model anew, and keeps the decisions."""
        return self._plan.target

    @target.setter
    def target(self, target: str) -> None:
        if target != self.target:
            self._adopt(Plan(self._plan.model, target, self._plan.max_opset, self._plan.shapes))
            self._notify()

    def __getitem__(self, match: str | Match) -> Match:
        """The match with this id."""
        key = match.id if isinstance(match, Match) else match
        if not isinstance(key, str):
            hint = (
                "Unpack a list, as in accept(*ids)." if isinstance(key, list | tuple | set) else "See review.matches."
            )
            raise NormvizError(f"Expected a match or its id, not {type(key).__name__}. {hint}")
        if key not in self._matches:
            near = difflib.get_close_matches(key, self._matches, 1)
            hint = f"Did you mean '{near[0]}'?" if near else "review.matches and 'normviz scan' list the ids."
            raise NormvizError(f"There is no match {key!r}. {hint}")
        return self._matches[key]

    def __iter__(self) -> Iterator[Match]:
        return iter(self.matches)

    def __contains__(self, match: object) -> bool:
        key = match.id if isinstance(match, Match) else match
        return isinstance(key, str) and key in self._matches

    def accept(self, *matches: str | Match) -> None:
        self._decide(matches, "accepted")

    def reject(self, *matches: str | Match) -> None:
        self._decide(matches, "rejected")

    def reopen(self, *matches: str | Match) -> None:
        self._decide(matches, "open")

    def accept_all(self) -> None:
        """Accept every exact fold that is still open."""
        self.accept(*self._undecided())

    def undo(self) -> bool:
        """Take back the last change. False if there was none."""
        if not self._history:
            return False
        self._decisions = self._history.pop()
        self._notify()
        return True

    def compare(
        self,
        match: str | Match | None = None,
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
        """Measure outputs and times: of the whole model with the accepted folds, or of one match alone."""
        job, options = Job(python, timeout, progress), Options(inputs, providers, tolerance, seed, speed)
        if match is None:
            return self._record.measure_whole(self._accepted(), job, options)
        return self._record.measure_folds([self[match]._offer], job, options, real=True)[0]

    def recommend(
        self,
        provider: str = "cpu",
        *,
        python: PathLike | None = None,
        tolerance: float | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Callable[[str], object] = lambda message: None,
    ) -> list[Match]:
        """Measure the open exact folds; accept and return those that are no slower and no less accurate."""
        return self._recommend(Job(python, timeout, progress), Options(providers=provider, tolerance=tolerance))

    def model(self) -> onnx.ModelProto:
        """The model with the accepted folds and all its weights in memory. `save` needs far less."""
        weights = self._plan.model.weights
        weights.require_all()
        model = self._plan.skeleton(self._accepted())
        for tensor in tensors(model):
            weights.embed(tensor)
        return model

    def save(self, path: PathLike) -> Path:
        """Write the model with the accepted folds. External weights go to `<path>.data`."""
        return save(self._plan.skeleton(self._accepted()), self._plan.model, path)

    def save_decisions(self, path: PathLike) -> Path:
        plan = self._plan
        stored = Decisions(plan.model.name, plan.target, plan.max_opset, plan.shapes, self._decisions)
        return save_text(stored.to_json(), plan.model, path)

    def load_decisions(self, path: PathLike) -> list[str]:
        """Replace the decisions with those of a file. Returns a sentence for each that does not apply here."""
        self._change(read_decisions(path).by_id)
        leftovers = []
        for key, (kind, status) in self._decisions.items():
            match = self._matches.get(key)
            if match is None or match.kind != kind:
                leftovers.append(f"'{key}' was {status}, but this model has no such {kind}.")
            elif status == "accepted" and not match.foldable:
                leftovers.append(f"'{key}' was accepted, but does not fold here. {match.reason}")
        return leftovers

    def code(self) -> str:
        """Python that repeats the decisions."""
        return pages.script(self._plan, self.matches)

    def report(self, path: PathLike) -> Path:
        """Write one offline HTML page with the pictures, the decisions and what has been measured."""
        page = pages.report(self._plan, self.matches, self._headline(), self._record.folds, self._whole())
        return save_text(page, self._plan.model, path)

    def __repr__(self) -> str:
        return f"<Review of {self._plan.model.name!r}: {self._tally()}>"

    def _repr_html_(self) -> str:
        return styled(pages.overview(self._plan, self.matches, self._headline()))

    # The rest serves the front ends of this package.

    def _adopt(self, plan: Plan) -> None:
        self._plan, self._record = plan, Record(plan, self._notify)
        self._matches = {offer.id: Match(plan, offer, self._status) for offer in plan.offers}

    def _status(self, offer: Offer) -> Status:
        if offer.refusal:
            return "refused"
        decision = self._decisions.get(offer.id)
        return decision.status if decision and decision.kind == offer.finding.kind else "open"

    def _accepted(self) -> list[Offer]:
        return [offer for offer in self._plan.offers if self._status(offer) == "accepted"]

    def _undecided(self) -> list[Match]:
        return [match for match in self.matches if match.exact and match.status == "open"]

    def _whole(self) -> Comparison | None:
        return self._record.whole(self._accepted())

    def _decide(self, keys: Iterable[str | Match], status: Literal["open", "accepted", "rejected"]) -> None:
        decisions = dict(self._decisions)
        for match in map(self.__getitem__, keys):
            if not match.foldable and status == "accepted":
                raise NormvizError(f"'{match.id}' cannot be folded. {match.reason}")
            if status == "open":
                decisions.pop(match.id, None)
            elif match.foldable:
                decisions[match.id] = Decision(match.kind, status)
        self._change(decisions)

    def _change(self, decisions: dict[str, Decision]) -> None:
        if decisions != self._decisions:
            self._history.append(self._decisions)
            self._decisions = decisions
            self._notify()

    def _recommend(self, job: Job, options: Options) -> list[Match]:
        matches = self._undecided()
        comparisons = self._record.measure_folds([match._offer for match in matches], job, options, real=False)
        chosen = [m for m, c in zip(matches, comparisons, strict=True) if is_no_worse(c) and m.status == "open"]
        self.accept(*chosen)
        return chosen

    def _notify(self) -> None:
        for observer in list(self._observers):
            observer()

    def _tally(self) -> str:
        counts = Counter(map(self._status, self._plan.offers))
        return " · ".join(f"{counts[status]:,} {status}" for status in ("accepted", "rejected", "open", "refused"))

    def _change_summary(self) -> str:
        """Such as "519 → 483 nodes · opset 17 → 21"."""
        plan, accepted = self._plan, self._accepted()
        before, after = plan.original_node_count, plan.node_count(accepted)
        opsets = dict.fromkeys(map(str, (plan.main.opset, max(plan.main.opset, plan.raised_opset(accepted)))))
        return f"{f'{before:,} → ' * (before != after)}{counted(after, 'node')} · opset {' → '.join(opsets)}"

    def _headline(self) -> str:
        return f"{self._change_summary()} · target {self.target} · {self._tally()}"
