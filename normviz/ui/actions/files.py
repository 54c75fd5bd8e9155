"""Open and upload models, save what was decided, and load decisions."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypedDict

from normviz import examples
from normviz.errors import NormvizError
from normviz.families.choice import family_of_changes
from normviz.files.case import require_free
from normviz.files.paths import user_path
from normviz.files.save import require_writable
from normviz.measure.options import listed
from normviz.measure.running.runtime import Job
from normviz.render.numbers import counted, in_bytes
from normviz.render.statement import Tone
from normviz.render.words import first_few
from normviz.review import export, notices
from normviz.review.converting import require_searched
from normviz.review.decisions import read_decisions
from normviz.review.extract import extract, nodes_named
from normviz.review.snapshot import Snapshot
from normviz.targets import target_named
from normviz.ui import lab, uploads
from normviz.ui.actions.converting import save_once_passed
from normviz.ui.actions.request import Request, typed_path
from normviz.ui.controller import Controller
from normviz.ui.decisions_file import DecisionsFile

Saveable = Literal["model", "decisions", "report"]


class ConfirmationPrompt(TypedDict):
    """A question for the user. If they agree, the browser sends the request again with `is_confirmed` set."""

    text: str
    verb: str
    """The label of the button that confirms."""


_ENDINGS = {"model": ".folded.onnx", "decisions": ".decisions.json", "report": ".report.html"}
_KNOWN_ENDINGS = {".onnx", ".json", ".html", ".ipynb", ".npz", ".py"}
_MAX_NEARBY = 50
_FAILED = ("It did not pass its comparison.",)
_UNMEASURED = ("Nothing has checked this mix of changes. “Compare model”, under “Results”, does.",)


def do_models(request: Request) -> dict[str, Any]:
    """The models that the user is offered to open: nearby files, the examples, and those opened already.

    `normviz lab` works one folder below where it was started, so there the parent folder is searched too.
    """
    folder = Path.cwd()
    places = [Path(), Path("..")] if folder.name == lab.FOLDER else [Path()]
    nearby = [*sorted(str(file) for place in places for file in place.glob("*.onnx")), *map(str, uploads.models())]
    opened = [
        {"name": snapshot.source.name, "path": str(snapshot.source.path or ""), "tally": " · ".join(snapshot.tally())}
        for snapshot in (document.review.snapshot() for document in request.controller.documents)
    ]
    return {"folder": str(folder), "nearby": nearby[:_MAX_NEARBY], "examples": examples.EXAMPLES, "opened": opened}


def do_open(request: Request, path: str = "", example: str = "") -> None:
    request.controller.open_file(examples.example(example) if example else user_path(typed_path(path)))


def do_return_to(request: Request, number: int) -> None:
    request.controller.switch_to(request.controller.documents[number])


def do_upload_folder(request: Request, names: list[str]) -> int:
    """Make a folder for these files. If none is a model, that is said before anything is sent."""
    uploads.models_among(names)
    return uploads.new_folder()


def do_upload(request: Request, folder: int, name: str) -> None:
    """Append one piece to a file that is being uploaded. Files come in pieces since a message has a size limit."""
    uploads.append(folder, name, request.data)


def do_open_upload(request: Request, folder: int, names: list[str]) -> None:
    first, *others = uploads.models_among(names)
    request.controller.open_file(path := uploads.finish(folder, first))
    if others:
        request.controller.tell(
            f"Opened {first}. {' and '.join(others)} {'were' if others[1:] else 'was'} uploaded too, to {path.parent}. "
            "To compare two models, choose “Results”, “Changes” and “Second model”, which lists the uploads.",
            "plain",
        )


def do_catch_up(request: Request) -> None:
    """Do nothing beyond what every request does first, which is to take in what has changed on disk."""


def do_names(request: Request) -> dict[str, Any]:
    endings = _ENDINGS | {"model": export.model_ending(request.snapshot)}
    names = {what: export.default_name(request.snapshot, ending) for what, ending in endings.items()}
    return {"folder": str(Path.cwd()), "names": names}


def do_code(request: Request) -> str:
    return export.script(request.snapshot, request.document.options)


def do_save(request: Request, what: Saveable, path: str, is_confirmed: bool) -> ConfirmationPrompt | None:
    """Save the model, the decisions or a report, as they were on the screen.

    Unless `is_confirmed`, it returns a question instead if the model was measured to differ or files would be
    overwritten.
    """
    controller, document, review = request.controller, request.document, request.review
    if request.is_behind:
        raise NormvizError("Others have changed the decisions meanwhile, so nothing was saved. Look, and try again.")
    review.keep([*listed(document.options.inputs), *listed(document.expected)])
    snapshot = replace(request.snapshot, kept=review.snapshot().kept)
    files = _files_for(snapshot, what, typed_path(path))
    if document.file and what == "decisions" and document.file.path.resolve() == files[0].resolve():
        _save_followed(controller, document.file)
        return None
    failed = notices.of_failed(review.results.failed_comparison(snapshot)) if what == "model" else []
    unmeasured = _UNMEASURED if review.results.is_unmeasured_mix(snapshot) else ()
    if not is_confirmed and (prompt := _before_saving(files, failed)):
        return prompt
    writers: dict[str, Callable[[Path], Path]] = {
        "model": snapshot.save,
        "decisions": snapshot.save_decisions,
        "report": partial(export.save_report, snapshot, review.results, review.mixing, conditions=document.conditions),
    }

    def work(job: Job) -> None:
        job.progress(f"Writing {files[0].name}")
        writers[what](files[0])
        written = " and ".join(f"{file} ({in_bytes(file.stat().st_size)})" for file in files)
        if what == "model":
            controller.tell(*_of_saved_model(snapshot, written, [*(_FAILED if failed else unmeasured)]))
        else:
            controller.tell(f"Saved {written}.")

    if what == "decisions":  # Saving decisions need not queue behind a measurement.
        work(Job())
    elif what == "model" and snapshot.plan.precision.converts:
        save_once_passed(request, snapshot, work)
    else:
        controller.tasks.start("save", work)
    return None


def do_extract(request: Request, what: str | None, folder: str) -> None:
    """Start writing a part of the model to a folder, as a small model with test data.

    `what` names a match, a module or a node. With None, the origin of the check in view is meant.
    """
    document, snapshot, destination = request.document, request.review.snapshot(), require_free(typed_path(folder))
    part = document.check_of(snapshot) if what is None else what.strip()
    if isinstance(part, str):
        nodes_named(snapshot, part)  # so that the dialog shows what is wrong with the name

    def work(job: Job) -> None:
        written = extract(snapshot, part, destination, job, document.options)
        request.controller.tell(f"Wrote {written}: model.onnx, and its inputs and expected outputs in test_data_set_0.")

    request.controller.tasks.start("extract", work, document.python)


def do_load_decisions(request: Request, path: str, is_confirmed: bool) -> ConfirmationPrompt | None:
    """Replace the decisions with those of a file, and take its settings.

    Unless `is_confirmed`, it returns a question instead if present decisions would be lost.
    """
    review, file = request.review, user_path(typed_path(path))
    stored, present = read_decisions(file), review.snapshot()
    foreign = f"None of the decisions in {file} applies to this model, so nothing was changed."
    if stored.model and stored.model != present.source.name:
        foreign += f" They were made for '{stored.model}'."
    try:
        plan = present.plan.with_settings(target_named(stored.target), stored.max_opset, stored.shapes)
        if not plan.changes and (second := stored.second_model(present.source.path)):
            plan = plan.with_changes(family_of_changes(second))
        plan = plan.with_precision(stored.precision)
    except NormvizError as error:
        raise NormvizError(f"The settings in {file} do not fit this model, so nothing was changed. {error}") from None
    loaded = Snapshot(plan).changed({decision.id: decision for decision in stored.entries})
    if stored.entries and not any(map(loaded.decision, plan.by_id.values())):
        raise NormvizError(foreign)
    if not is_confirmed and (lost := set(present.stored().entries) - set(stored.entries)):
        text = f"This file would change or drop {counted(len(lost), 'decision')} of yours. Undo can bring them back."
        return {"text": text, "verb": "Replace mine"}
    cancelled = request.controller.cancel_tasks("the settings have changed") if plan is not present.plan else []
    request.controller.adopt(plan)
    leftovers = [*cancelled, *review.load_decisions(file)]
    settings = f", with its target '{stored.target}' and its settings" if plan is not present.plan else ""
    done = f"Loaded {counted(len(stored.entries), 'decision')} from {file}{settings}."
    request.controller.tell(f"{done} {first_few(leftovers)}".strip(), "warn" if leftovers else "good")
    return None


def _before_saving(files: list[Path], failed: list[str]) -> ConfirmationPrompt | None:
    existing = [str(file) for file in files if file.exists()]
    in_the_way = f"{' and '.join(existing)} already {'exist' if existing[1:] else 'exists'}."
    if failed:
        return {
            "text": " ".join([*failed, *([in_the_way] if existing else [])]),
            "verb": "Overwrite anyway" if existing else "Save anyway",
        }
    return {"text": f"{in_the_way} Overwrite, or choose another name.", "verb": "Overwrite"} if existing else None


def _files_for(snapshot: Snapshot, what: Saveable, path: str) -> list[Path]:
    """The files that a save would write. Raises if they may not be written."""
    own, typed = Path(_ENDINGS[what]).suffix, Path(path).suffix.lower()
    if typed in _KNOWN_ENDINGS - {own}:
        raise NormvizError(f"A {typed} file cannot hold the {what}. End the name in {own}, or change “What”.")
    if what == "model":
        if snapshot.plan.precision.converts:
            require_searched(snapshot)
        return snapshot.files(path)
    return [require_writable(path, snapshot.source, snapshot.kept if what == "report" else (), is_text=True)]


def _save_followed(controller: Controller, file: DecisionsFile) -> None:
    """Save to the inspector's own decisions file by merging, since it may hold decisions that were made elsewhere."""
    file.merge(is_forced=True)
    if file.fault:
        raise NormvizError(file.fault)
    controller.tell(f"Saved {file.path}. It is kept up to date after each change.")


def _of_saved_model(snapshot: Snapshot, written: str, doubts: list[str]) -> tuple[str, Tone]:
    remarks = [*doubts, *notices.of_result(snapshot)]
    is_good = (snapshot.accepted or snapshot.target.lowers or snapshot.plan.precision.converts) and not remarks
    if shapes := snapshot.rewriter.shapes:
        remarks.append(f"It holds only for the fixed shapes of {', '.join(shapes)}.")
    return " ".join([f"Saved {written}: {snapshot.folds_summary()}.", *remarks]), "good" if is_good else "warn"
