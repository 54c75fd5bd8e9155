"""The decisions file: which matches the user accepted and rejected, and under which settings."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from normviz.errors import NormvizError
from normviz.files.paths import PathLike, user_path
from normviz.graph.inference import Shapes

FORMAT, VERSION = "normviz-decisions", 1


class Decision(NamedTuple):
    kind: str
    status: Literal["accepted", "rejected"]


@dataclass(frozen=True)
class Decisions:
    model: str = ""
    """The file name, for people. The decisions apply to any export whose matches have the same ids."""
    target: str = "standard"
    max_opset: int | None = None
    shapes: Shapes | None = None
    by_id: dict[str, Decision] = field(default_factory=dict)

    def to_json(self) -> str:
        entries = [{"id": key, **decision._asdict()} for key, decision in self.by_id.items()]
        settings = {"model": self.model, "target": self.target, "max_opset": self.max_opset, "shapes": self.shapes}
        data = {"format": FORMAT, "version": VERSION, **settings, "decisions": entries}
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
    by_id = dict(_entry(entry, f"Decision {number} in {path}") for number, entry in enumerate(entries, 1))
    settings = (
        str(data.get("model", "")),
        str(data.get("target", "standard")),
        data.get("max_opset"),
        data.get("shapes"),
    )
    return Decisions(*settings, by_id)


def _entry(entry: Any, subject: str) -> tuple[str, Decision]:
    if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("id", "kind")):
        raise NormvizError(f'{subject} needs an "id" and a "kind".')
    if entry.get("status") not in ("accepted", "rejected"):
        raise NormvizError(f'{subject} has the status {entry.get("status")!r}; it must be "accepted" or "rejected".')
    return entry["id"], Decision(entry["kind"], entry["status"])
