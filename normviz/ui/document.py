"""One model in an inspector: its review, which a large model is still filling in, and its settings for measuring."""

import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

from normviz.families.changes import changes_among
from normviz.families.choice import family_of_changes
from normviz.files.paths import PathLike, user_path
from normviz.files.source import Source, open_model
from normviz.graph.inference import ShapeOverrides
from normviz.graph.loaded import LoadedModel
from normviz.measure.float16.record import AuditRecord, Break
from normviz.measure.mixing.ranking import Ranking
from normviz.measure.options import Inputs, Options
from normviz.measure.timing.profile import Profile
from normviz.providers.catalogue import label, label_of_spelling
from normviz.render.numbers import counted
from normviz.review import preview
from normviz.review.check import Check
from normviz.review.comparison import Comparison
from normviz.review.conditions import Conditions
from normviz.review.decisions import Decisions, read_decisions
from normviz.review.plan import Plan
from normviz.review.results import check_key, form_key, model_key, profile_key, with_providers
from normviz.review.review import Review
from normviz.review.snapshot import Snapshot
from normviz.review.store import StoredResult
from normviz.rewrite.family import Family, chains_of
from normviz.rewrite.form import Form
from normviz.targets import target_named
from normviz.targets.target import Target
from normviz.ui.decisions_file import DecisionsFile, file_beside
from normviz.ui.tasks import is_small


@dataclass(frozen=True)
class Settings:
    """The arguments of `inspect`."""

    target: str | None
    max_opset: int | None
    shapes: ShapeOverrides | None
    precision: str | None
    decisions: PathLike | None
    python: PathLike | None
    options: Options
    families: tuple[Family, ...]
    expected: Inputs | None = None


class Document:
    """One model that is open in an inspector, with its review, its decisions file and its settings for measuring."""

    def __init__(self, source: Source | Review, settings: Settings, carried: Decisions | None = None) -> None:
        """Open a model in a moment, whatever its size. The rest of a large model is left for `read_on` to read.

        `carried` are the decisions on an earlier export of the same file.
        """
        self.python, self.options, self.expected = settings.python, settings.options, settings.expected
        self.conditions = Conditions.of(self.options)
        self._carried = carried or Decisions()
        self._max_opsets: dict[bool, int | None] = {}
        """The last `max_opset` of the targets that lower a model, and of those that do not."""
        self.failures: dict[Hashable, str] = {}
        """The error message of each automatic measurement that has failed, by its match and settings."""
        self.review: Review
        """The review of the model. Until `is_ready`, it is the review of a preview."""
        self.remarks: list[str] = []
        """Warnings to show when the model is opened, such as on decisions that do not apply."""
        self.file: DecisionsFile | None = None
        self._path = user_path(settings.decisions) if settings.decisions else None
        self._stored = read_decisions(self._path) if self._path and self._path.exists() else None
        self._whole: Future[Review] = Future()
        self._steps: Iterator[str] = iter(())
        if isinstance(source, Review):
            self._adopt(source, settings)
        else:
            self._steps = self._read(source, settings)
        self.progress = next(self._steps, "")

    @property
    def is_ready(self) -> bool:
        return self._whole.done() and not self._whole.exception()

    @property
    def failure(self) -> BaseException | None:
        """Why the rest of the model could not be read."""
        return self._whole.exception() if self._whole.done() else None

    @property
    def is_small(self) -> bool:
        plan = self.review.snapshot().plan
        return is_small(plan.rewriter.loaded) and (plan.changes is None or is_small(plan.changes.second))

    def wait(self) -> Review:
        return self._whole.result()

    def is_of(self, model: Path) -> bool:
        own = self.review.snapshot().source.path
        return own is not None and own.resolve() == model.resolve()

    def decisions_for(self, model: Path) -> Path | None:
        """The decisions file for a model that is opened after this one, or None if this document has no such file."""
        return self._path if self._path is None or self.is_of(model) else file_beside(self._path, model)

    def reopened(self, model: Path) -> "Document":
        """The document of a new export under the same name, with these decisions and settings."""
        snapshot = self.review.snapshot()
        stored, families = snapshot.stored(), snapshot.plan.families
        if (changes := snapshot.plan.changes) and (second := changes.second.model.path):
            families = (*(each for each in families if not changes_among([each])), family_of_changes(second))
        own = stored.target, stored.max_opset, stored.shapes, stored.precision.name
        document = Document(
            model, Settings(*own, self._path, self.python, self.options, families, self.expected), stored
        )
        document.remarks.insert(0, f"{model.name} has changed on disk, and was read again with your decisions.")
        return document

    def close(self) -> None:
        if self.file:
            self.file.close()

    def max_opset_for(self, target: Target) -> int | None:
        """The `max_opset` to use on switching to this target.

        An opset that was chosen for lowering does not limit the other targets, and comes back when a target that lowers
        is chosen again.
        """
        return self._max_opsets.get(target.lowers, self._max_opsets.get(False))

    def refresh_conditions(self) -> bool:
        """Look at the files of inputs again, and return whether any has been rewritten."""
        earlier, self.conditions = self.conditions, self.conditions.refreshed()
        return self.conditions != earlier

    def set_options(self, options: Options) -> None:
        self.options, self.conditions = options, Conditions.of(options)

    def provider_names(self, snapshot: Snapshot) -> list[str]:
        """The display names of the providers that the user or the target has chosen, or none if the runtime chooses."""
        options = with_providers(snapshot, self.options)
        return (
            list(map(label_of_spelling, options.wanted_providers))
            if options.providers or options.usual_providers
            else []
        )

    def ran_here(self, stored: StoredResult[Comparison], snapshot: Snapshot) -> bool:
        """Whether a stored comparison ran in the chosen Python, and on at least one of the chosen providers."""
        chosen, ran = set(self.provider_names(snapshot)), {label(run.provider) for run in stored.result.runs}
        is_same_python = stored.setup is None or stored.setup.python == str(self.python or "")
        return is_same_python and (not chosen or not chosen.isdisjoint(ran))

    def measured(self, snapshot: Snapshot, form: Form | None) -> StoredResult[Comparison] | None:
        """The stored comparison of a form, if there is one that holds under the present settings."""
        stored = self.review.results.forms.find(form_key(snapshot, form), self.conditions)
        return stored if stored and self.ran_here(stored, snapshot) else None

    def audit_of(self, snapshot: Snapshot) -> AuditRecord | None:
        """The stored audit of the model with the snapshot's folds, if one was made on the present inputs."""
        stored = self.review.results.audits.find(model_key(snapshot), self.conditions.of_one_model)
        return stored.result if stored else None

    def check_of(self, snapshot: Snapshot) -> Check | None:
        """The stored check of the model with the snapshot's folds, if one was made under the present settings."""
        key = check_key(snapshot, self.expected, self.python, self.options)
        stored = self.review.results.checks.find(key, self.conditions)
        return stored.result if stored else None

    def profile_of(self, snapshot: Snapshot) -> Profile | None:
        key = profile_key(snapshot, self.python, self.options)
        stored = self.review.results.profiles.find(key, self.conditions.of_one_model)
        return stored.result if stored else None

    def ranking_of(self, snapshot: Snapshot) -> Ranking | None:
        return self.review.mixing.ranking(snapshot, self.conditions)

    def broken_chains(self, snapshot: Snapshot) -> dict[str, Break]:
        return self.review.results.broken_chains(snapshot, self.conditions)

    def read_on(self, on_progress: Callable[[], None]) -> None:
        def read() -> None:
            try:
                for step in self._steps:
                    self.progress = step
                    on_progress()
            except Exception as error:
                self._whole.set_exception(error)
            on_progress()

        if not self._whole.done():
            threading.Thread(target=read, name="normviz-open", daemon=True).start()

    def _adopt(self, review: Review, settings: Settings) -> None:
        self.remarks = review.retarget(settings.target or review.target)
        plan = review.snapshot().plan
        is_searched = self._stored and self._stored.precision.places is not None and plan.precision.places is None
        precision = self._stored.precision if self._stored and is_searched else plan.precision
        review.adopt(plan.with_precision(precision.named(settings.precision)))
        if self._stored and self._stored.target != review.target:
            made_for = f"These decisions were made for the target '{self._stored.target}'"
            self.remarks.append(f"{made_for}, and here it is '{review.target}'.")
        self._finish(review)

    def _read(self, source: Source, settings: Settings) -> Iterator[str]:
        """Read the model in stages. After each, yield a progress message that says what comes next."""
        model = open_model(source)
        stored = self._stored or Decisions()
        given = settings.target, settings.max_opset, settings.shapes, settings.precision
        known = stored if self._carried.precision.places is None else replace(stored, precision=self._carried.precision)
        name, max_opset, shapes, precision = known.filling_in(*given)
        target = target_named(name)
        families = settings.families
        if not changes_among(families) and (second := stored.second_model(model.path)):
            families += (family_of_changes(second),)
        if preview.is_quick(model):
            self._finish(Review(Plan(LoadedModel(model, shapes), families, target, max_opset, precision)))
            return
        nodes = counted(len(model.proto.graph.node), "node")
        for plan in preview.previews(model, families, target, max_opset, shapes):
            self.review = Review(plan)
            self.review.take_in({decision.id: decision for decision in (*stored.entries, *self._carried.entries)})
            yield f"Reading {nodes}"
        yield f"Inferring the shapes of {nodes}"
        loaded = LoadedModel(model, shapes)
        yield f"Finding the chains in {nodes}"
        yield f"Checking the forms of {counted(len(chains_of(loaded, families)), 'chain')}"
        self._finish(Review(Plan(loaded, families, target, max_opset, precision)))

    def _finish(self, review: Review) -> None:
        """Apply the stored decisions to the review of the whole model, and mark the document as ready.

        A file's decision on a match overrides any that the review came with.
        """
        stored = self._stored or Decisions()
        if decisions := {decision.id: decision for decision in (*stored.entries, *self._carried.entries)}:
            notes = review.take_in(decisions)
            self.remarks += [*dict.fromkeys(review.snapshot().leftovers().values()), *notes]
        review.take_in({}, seal=stored.seal)
        self.remarks += stored.remarks
        self.review, self.progress = review, ""
        self._note_max_opset()
        review.observe(self._note_max_opset)
        if self._path:
            review.keep(self._path)
            self.file = DecisionsFile(self._path, review, self._stored)
        self._whole.set_result(review)

    def _note_max_opset(self) -> None:
        plan = self.review.snapshot().plan
        self._max_opsets[plan.target.lowers] = plan.max_opset
