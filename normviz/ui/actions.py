"""What the browser can ask of the inspector. Each request gets one reply: a result or an error."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from normviz import examples
from normviz.errors import NormvizError
from normviz.files.save import files_for, require_writable
from normviz.measure.runtime import Job
from normviz.pages import default_name
from normviz.render.numbers import counted
from normviz.ui import netron
from normviz.ui.tasks import describe

if TYPE_CHECKING:
    from normviz.ui.inspector import Inspector

UPLOADS = "normviz-uploads"
_ENDINGS = {"model": ".folded.onnx", "decisions": ".decisions.json", "report": ".report.html"}
_MAX_RADIUS = 40


class Actions:
    def __init__(self, widget: Inspector) -> None:
        self._widget = widget

    def receive(self, _: object, message: dict[str, Any], buffers: list[memoryview]) -> None:
        reply: dict[str, Any] = {"request": message["request"]}
        attachments = []
        try:
            action = getattr(self, f"do_{message['action']}")
            result = action(**message["arguments"], **({"data": buffers[0]} if buffers else {}))
            reply["result"], attachments = result if isinstance(result, tuple) else (result, [])
        except Exception as error:
            reply["error"] = describe(error)
        self._widget.send(reply, attachments)

    def do_shown(self) -> None:
        """Nothing is measured for a widget that nobody sees."""
        self._widget._is_shown = True
        if self._widget._review:
            self._widget._measure_unasked()

    def do_ping(self) -> None:
        """Setting a trait fails silently once the kernel is gone; a request does not."""

    def do_open(self, path: str = "", example: str = "") -> None:
        self._widget._open(examples.example(example) if example else path.strip().strip("\"'"))

    def do_upload(self, name: str, offset: int, data: bytes = b"") -> str:
        """One piece of a file, since a message has a size limit. Returns the file's path."""
        path = Path(UPLOADS, Path(name).name).absolute()
        path.parent.mkdir(exist_ok=True)
        with path.open("ab" if offset else "wb") as file:
            file.write(data)
        return str(path)

    def do_decide(self, ids: list[str], status: str) -> None:
        review = self._widget.review
        {"accepted": review.accept, "rejected": review.reject, "open": review.reopen}[status](*ids)

    def do_undo(self) -> list[str]:
        """The matches that changed. The browser selects one itself, since its own last selection may be on its way."""
        review = self._widget.review
        earlier = {match.id: match.status for match in review.matches}
        review.undo()
        return [match.id for match in review.matches if match.status != earlier[match.id]]

    def do_retarget(self, target: str) -> None:
        self._widget._tasks.cancel()
        self._widget.review.target = target

    def do_look(self, focus: str | None = None, wider: int = 0) -> None:
        widget = self._widget
        radius = widget._radius + wider * max(1, widget._radius // 3) if focus is None else 1
        widget._look(widget._focus if focus is None else focus, min(max(radius, 1), _MAX_RADIUS))

    def do_details(self, key: str) -> dict[str, Any]:
        return self._widget._current_views().details(key)

    def do_search(self, text: str) -> list[dict[str, str]]:
        return self._widget._current_views().search(text)

    def do_lesson(self, key: str) -> dict[str, Any]:
        return self._widget._current_views().lesson(self._widget.review[key])

    def do_svg(self) -> str:
        widget = self._widget
        return widget._current_views().svg(widget._match(), widget._focus, widget._radius)

    def do_code(self) -> str:
        return self._widget.review.code()

    def do_options(self) -> dict[str, Any]:
        options = self._widget._options
        inputs = options.inputs if isinstance(options.inputs, str | os.PathLike) else ""
        return {"tolerance": options.tolerance, "seed": options.seed, "inputs": str(inputs)}

    def do_measure(self, key: str, changes: dict[str, Any] | None = None) -> None:
        """`key` is a match's id, or empty for the whole model."""
        widget, review = self._widget, self._widget.review
        if changes:
            from_python = widget._options.inputs if isinstance(widget._options.inputs, dict) else None
            widget._options = replace(
                widget._options, **{**changes, "inputs": changes["inputs"].strip() or from_python}
            )
        record, options, accepted = review._record, widget._options, review._accepted()
        if key:
            offer = review[key]._offer
            widget._tasks.start(lambda job: record.measure_folds([offer], job, options, real=True))
        else:
            widget._tasks.start(lambda job: record.measure_whole(accepted, job, options))

    def do_recommend(self) -> None:
        widget = self._widget
        requested = widget._options.providers or "cpu"
        provider = requested if isinstance(requested, str) else requested[0]

        if not (total := len(widget.review._undecided())):
            raise NormvizError("No exact fold is open. Approximate ones are accepted one by one, never recommended.")

        def work(job: Job) -> None:
            chosen = widget.review._recommend(job, replace(widget._options, providers=provider))
            rest = " The others are slower or less accurate there, and stay open." * (len(chosen) < total)
            widget._tell(
                f"Measured {counted(total, 'open fold')} on '{provider}' and accepted {len(chosen)}.{rest}", "plain"
            )

        widget._tasks.start(work)

    def do_cancel(self) -> None:
        self._widget._tasks.cancel()
        self._widget._tell("The measurement was cancelled.", "plain")

    def do_names(self) -> dict[str, Any]:
        plan = self._widget.review._plan
        return {"folder": str(Path.cwd()), "names": {what: default_name(plan, end) for what, end in _ENDINGS.items()}}

    def do_save(self, what: str, path: str, overwrite: bool) -> list[str]:
        """Returns the files that are in the way, unless told to overwrite them."""
        widget, review = self._widget, self._widget.review
        plan = review._plan
        if what == "model":
            files = files_for(plan.skeleton(review._accepted()), plan.model, path.strip())
        else:
            files = [require_writable(path.strip(), plan.model, is_text=True)]
        if not overwrite and (existing := [str(file) for file in files if file.exists()]):
            return existing
        write = {"model": review.save, "decisions": review.save_decisions, "report": review.report}[what]

        def work(job: Job) -> None:
            job.progress(f"Writing {files[0].name}")
            content = f"{counted(len(review._accepted()), 'fold')} · {review._change_summary()}"
            write(files[0])
            tone = "warn" if what == "model" and not review._accepted() else "good"
            written = " and ".join(f"{file} ({_size(file)})" for file in files)
            widget._tell(f"Saved {written}: {content}." if what == "model" else f"Saved {written}.", tone)

        widget._tasks.start(work, cancellable=False)
        return []

    def do_load_decisions(self, path: str) -> None:
        leftovers = self._widget.review.load_decisions(path.strip())
        self._widget._tell(f"Loaded the decisions in {path}.")
        self._widget._tell_all(leftovers)

    def do_netron_viewer(self) -> tuple[list[str], list[bytes]]:
        return list(netron.FILES), netron.viewer_files()

    def do_netron_model(self, side: str) -> tuple[list[str], list[bytes]]:
        """The model as it was, or with the accepted folds and the selected one; and the outputs to highlight."""
        review, match = self._widget.review, self._widget._match()
        plan, offer = review._plan, match._offer if match else None
        norm, offers = offer.norm if offer else None, review._accepted()
        outputs = [node.output for node in offer.finding.nodes] if offer else []
        if side == "after" and offer and norm:
            offers = list(dict.fromkeys([*offers, offer]))
            outputs = [node.output[0] for node in plan.replacement(norm, plan.raised_opset(offers)).nodes]
        return outputs, [netron.without_weights(plan.skeleton(offers if side == "after" else []))]


def _size(file: Path) -> str:
    size = file.stat().st_size
    return f"{size / 1e6:,.1f} MB" if size >= 1e6 else f"{size / 1e3:,.1f} kB"
