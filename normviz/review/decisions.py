"""The decisions file: which matches the user accepted and rejected, in which forms, and under which settings."""

import difflib
import json
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from normviz.errors import NormvizError
from normviz.files.paths import PathLike, user_path
from normviz.graph.inference import Shapes
from normviz.recognize.meaning import Kind
from normviz.targets import DEFAULT_TARGET

FORMAT, VERSION = "normviz-decisions", 2


class Decision(NamedTuple):
    id: str
    kind: str
    status: Literal["accepted", "rejected"]
    form: str | None = None
    """If it is None, the match takes the first choice of whatever the target is."""


@dataclass(frozen=True)
class Decisions:
    model: str = ""
    """The file name, for people. The decisions apply to any export whose matches have the same ids."""
    target: str = DEFAULT_TARGET
    max_opset: int | None = None
    shapes: Shapes | None = None
    entries: tuple[Decision, ...] = ()
    slips: tuple[str, ...] = ()
    """A sentence for each key of a file that looks like a misspelt "form"."""

    @property
    def rules(self) -> list[str]:
        """The names of the user's rules on whose matches there are decisions. A file never holds their code."""
        return sorted({entry.kind for entry in self.entries} - set(Kind))

    def filling_in(
        self, target: str | None, max_opset: int | None, shapes: Shapes | None
    ) -> tuple[str, int | None, Shapes | None]:
        """These settings, with the file's in place of those that are missing."""
        return target or self.target, self.max_opset if max_opset is None else max_opset, shapes or self.shapes

    def to_json(self) -> str:
        entries = [
            {name: value for name, value in each._asdict().items() if value is not None} for each in self.entries
        ]
        settings = {"model": self.model, "target": self.target, "max_opset": self.max_opset, "shapes": self.shapes}
        rules = {"rules": self.rules} if self.rules else {}
        data = {"format": FORMAT, "version": VERSION, **settings, **rules, "decisions": entries}
        return json.dumps(data, indent=2, ensure_ascii=False, default=int) + "\n"


def read_decisions(source: PathLike) -> Decisions:
    path = user_path(source)
    try:
        data = json.loads(path.read_bytes())  # from bytes, json sees a byte-order mark and UTF-16 for itself
    except OSError as error:
        raise NormvizError(f"Cannot read the decisions in {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise NormvizError(f"{path} is not a decisions file: it is not valid JSON ({error}).") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT or not isinstance(data.get("version"), int):
        raise NormvizError(f'{path} is not a decisions file: it lacks "format": "{FORMAT}" or a "version".')
    if data["version"] > VERSION:
        raise NormvizError(
            f"{path} has format version {data['version']}, and this normviz reads {VERSION}. Upgrade it."
        )
    if not isinstance(entries := data.get("decisions"), list):
        raise NormvizError(f'{path} has no list of "decisions".')
    decisions = tuple(_entry(entry, f"Decision {number} in {path}") for number, entry in enumerate(entries, 1))
    settings = (
        str(data.get("model", "")),
        str(data.get("target", DEFAULT_TARGET)),
        data.get("max_opset"),
        data.get("shapes"),
    )
    slips = tuple(
        f"'{entry['id']}' has the key {key!r}, which means nothing. Did you mean 'form'?"
        for entry in entries
        for key in entry.keys() - set(Decision._fields)
        if difflib.get_close_matches(key.lower(), ["form"], cutoff=0.7)
    )
    return Decisions(*settings, decisions, slips)


def _entry(entry: Any, subject: str) -> Decision:
    if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("id", "kind")):
        raise NormvizError(f'{subject} needs an "id" and a "kind".')
    if entry.get("status") not in ("accepted", "rejected"):
        raise NormvizError(f'{subject} has the status {entry.get("status")!r}; it must be "accepted" or "rejected".')
    if not isinstance(form := entry.get("form"), str | None):
        raise NormvizError(f'{subject} has the form {form!r}; it must be a name, such as "layer-norm".')
    return Decision(
        entry["id"], entry["kind"], entry["status"], form if form and entry["status"] == "accepted" else None
    )
