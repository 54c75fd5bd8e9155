"""What the browser can ask of the inspector. Each request gets one reply: a result or an error.

Slow work is queued with the snapshot and the options of the moment of the request, whenever it comes to run.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from normviz import examples
from normviz.errors import NormvizError
from normviz.files.save import require_writable
from normviz.forms.rewriter import raised_opset
from normviz.measure.runtime import Job
from normviz.render.numbers import counted
from normviz.review import export, notices
from normviz.ui import netron
from normviz.ui.controller import Controller, load_decisions
from normviz.ui.tasks import describe
from normviz.ui.views import View

UPLOADS = "normviz-uploads"
_ENDINGS = {"model": ".folded.onnx", "decisions": ".decisions.json", "report": ".report.html"}
_MAX_RADIUS = 40


class Actions:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    def answer(self, message: dict[str, Any], buffers: list[memoryview]) -> tuple[dict[str, Any], list[bytes]]:
        reply: dict[str, Any] = {"request": message["request"]}
        attachments = []
        try:
            action = getattr(self, f"do_{message['action']}")
            result = action(**message["arguments"], **({"data": buffers[0]} if buffers else {}))
            reply["result"], attachments = result if isinstance(result, tuple) else (result, [])
        except Exception as error:
            reply["error"] = describe(error)
        return reply, attachments

    def do_shown(self) -> None:
        self._controller.mark_shown()

    def do_ping(self) -> None:
        """Setting a trait fails silently once the kernel is gone; a request does not."""

    def do_open(self, path: str = "", example: str = "") -> None:
        self._controller.open(examples.example(example) if example else path.strip().strip("\"'"))

    def do_upload(self, name: str, offset: int, data: bytes = b"") -> str:
        """One piece of a file, since a message has a size limit. Returns the file's path."""
        path = Path(UPLOADS, Path(name).name).absolute()
        path.parent.mkdir(exist_ok=True)
        with path.open("ab" if offset else "wb") as file:
            file.write(data)
        return str(path)

    def do_decide(self, ids: list[str], status: str, form: str | None = None) -> None:
        review = self._controller.review
        if status == "accepted":
            review.accept(*ids, form=form)
        elif status == "rejected":
            review.reject(*ids)
        else:
            review.reopen(*ids)

    def do_undo(self) -> list[str]:
        """The matches that changed. The browser selects one itself, since its own last selection may be on its way."""
        review = self._controller.review
        earlier = review.snapshot()
        review.undo()
        later = review.snapshot()
        return [
            key for key, choices in later.plan.by_id.items() if earlier.decision(choices) != later.decision(choices)
        ]

    def do_retarget(self, target: str) -> None:
        self._controller.replan(target)

    def do_limit_opset(self, opset: int) -> None:
        self._controller.replan(self._controller.review.target, opset)

    def do_pick(self, key: str, form: str) -> None:
        """Show another form of a match, without accepting it."""
        self._controller.review[key].form_named(form)
        if key == self._controller.view.id:
            self._controller.look(picked=form, focus="", radius=1)

    def do_look(self, focus: str | None = None, wider: int = 0) -> None:
        if focus is not None:
            self._controller.look(focus=focus, radius=1)
            return
        radius = self._controller.view.radius
        self._controller.look(radius=min(max(radius + wider * max(1, radius // 3), 1), _MAX_RADIUS))

    def do_details(self, key: str) -> dict[str, Any]:
        return self._controller.views.details(key)

    def do_search(self, text: str) -> list[dict[str, str]]:
        return self._controller.views.search(text)

    def do_lesson(self, key: str) -> dict[str, Any]:
        view = self._view_of(key)
        assert view.match
        return self._controller.views.lesson(view.match, view.form)

    def do_svg(self) -> str:
        return self._controller.views.svg(self._controller.view)

    def do_code(self) -> str:
        return self._controller.review.code()

    def do_options(self) -> dict[str, Any]:
        options = self._controller.options
        inputs = options.inputs if isinstance(options.inputs, str | os.PathLike) else ""
        return {"tolerance": options.tolerance, "seed": options.seed, "inputs": str(inputs)}

    def do_measure(self, key: str, changes: dict[str, Any] | None = None) -> None:
        """`key` is a match's id, or empty for the whole model."""
        controller, view = self._controller, self._view_of(key)
        if changes:
            from_python = (
                None if isinstance(controller.options.inputs, str | os.PathLike) else controller.options.inputs
            )
            inputs = changes["inputs"].strip() or from_python
            controller.options = replace(
                controller.options, inputs=inputs, tolerance=changes["tolerance"], seed=changes["seed"]
            )
        if view.match is None:
            results, options = controller.review.results, controller.options
            controller.tasks.start(lambda job: results.measure_model(view.snapshot, job, options))
        elif view.form:
            controller.measure(view.snapshot, view.form, real=True)
        else:
            raise NormvizError(f"'{key}' does not fold, so there is nothing to compare.")

    def do_recommend(self) -> None:
        controller, review = self._controller, self._controller.review
        snapshot, requested = review.snapshot(), controller.options.providers or review.snapshot().target.provider
        provider = requested if isinstance(requested, str) else requested[0]
        options = replace(controller.options, providers=provider)
        if not (total := len(snapshot.recommendable(snapshot.plan.by_id))):
            raise NormvizError("No exact fold is open. Approximate ones are accepted one by one, never recommended.")

        def work(job: Job) -> None:
            chosen = review.recommend_among(snapshot, snapshot.plan.by_id, job, options)
            if not chosen and review.snapshot().plan is not snapshot.plan:
                controller.tell("The target changed during the measurement, so nothing was accepted.", "warn")
            else:
                outcome = f"Measured the forms of {counted(total, 'chain')} on '{provider}' and accepted {len(chosen)}."
                controller.tell(f"{outcome} Each match says why, under its picture.", "plain")

        controller.tasks.start(work)

    def do_cancel(self) -> None:
        self._controller.tasks.cancel()
        self._controller.tell("The measurement was cancelled.", "plain")

    def do_names(self) -> dict[str, Any]:
        snapshot = self._controller.review.snapshot()
        names = {what: export.default_name(snapshot, ending) for what, ending in _ENDINGS.items()}
        return {"folder": str(Path.cwd()), "names": names}

    def do_save(self, what: str, path: str, overwrite: bool) -> list[str]:
        """Returns the files that are in the way, unless told to overwrite them."""
        controller, review = self._controller, self._controller.review
        review.keep(controller.options.inputs)
        snapshot, path = review.snapshot(), path.strip()
        if what == "model":
            files = snapshot.files(path)
        else:
            files = [require_writable(path, snapshot.source, snapshot.kept if what == "report" else (), is_text=True)]
        if not overwrite and (existing := [str(file) for file in files if file.exists()]):
            return existing
        writers: dict[str, Callable[[Path], Path]] = {
            "model": snapshot.save,
            "decisions": snapshot.save_decisions,
            "report": partial(export.save_report, snapshot, review.results),
        }

        def work(job: Job) -> None:
            job.progress(f"Writing {files[0].name}")
            writers[what](files[0])
            written = " and ".join(f"{file} ({_size(file)})" for file in files)
            if what == "model":
                remarks = notices.of_result(snapshot)
                is_good = (snapshot.accepted or snapshot.target.lowers) and not remarks
                text = " ".join([f"Saved {written}: {snapshot.folds_summary()}.", *remarks])
                controller.tell(text, "good" if is_good else "warn")
            else:
                controller.tell(f"Saved {written}.")

        if what == "decisions":  # At once: the file may be the one that is rewritten after each later decision.
            work(Job())
        else:
            controller.tasks.start(work, cancellable=False)
        return []

    def do_load_decisions(self, path: str) -> None:
        leftovers = load_decisions(self._controller.review, path.strip())
        self._controller.tell(f"Loaded the decisions in {path}.")
        self._controller.tell_all(leftovers)

    def do_netron_viewer(self) -> tuple[list[str], list[bytes]]:
        return list(netron.FILES), netron.viewer_files()

    def do_netron_model(self, side: str) -> tuple[list[str], list[bytes]]:
        """The model as it was, or with the accepted forms and the one in view; and the outputs to highlight."""
        view = self._controller.view
        # It is drawn at its own opset, since it cannot be lowered until enough is accepted.
        rewriter, form = view.snapshot.rewriter.with_ceiling(0), view.form
        chain = view.match.finding.nodes if view.match else ()
        outputs, forms = [node.output for node in (form.nodes if form else chain)], []
        if side == "after":
            forms = view.snapshot.accepted_beside(form)
            if form:
                outputs = [node.output[0] for node in rewriter.patch(form, raised_opset(forms)).nodes]
        return outputs, [netron.without_weights(rewriter.skeleton(forms))]

    def _view_of(self, key: str) -> View:
        """The browser may ask about a match that is no longer in view."""
        view, review = self._controller.view, self._controller.review
        return view if view.id == key else View(review.snapshot(), review[key].id if key else "")


def _size(file: Path) -> str:
    size = file.stat().st_size
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.1f} kB"
