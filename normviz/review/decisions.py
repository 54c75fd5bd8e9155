"""The decisions file: which matches the user accepted and rejected, in which forms, and under which settings."""

import difflib
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from normviz.errors import NormvizError
from normviz.families import changes
from normviz.families.choice import ALL
from normviz.families.float16 import WITHOUT_PLACES
from normviz.families.registry import FAMILIES, default_families, names_of
from normviz.files.formats import require_fetched
from normviz.files.paths import PathLike, user_path
from normviz.graph.inference import ShapeOverrides
from normviz.render.words import short_name
from normviz.review.precision import AS_EXPORTED, Precision, places_from_json
from normviz.rewrite.family import Family
from normviz.targets import DEFAULT_TARGET

FORMAT, VERSION = "normviz-decisions", 3
_SETTINGS = {"target": 1, "max_opset": 1, "shapes": 1, "families": 3, "precision": 3, "changes": 3}
"""The name of each setting, with the version of the format that brought it."""
_PLACES, _SEAL = "float16_places", "float16_seal"
_OTHER_KEYS = ("format", "version", "model", "rules", "decisions", _PLACES, _SEAL)


class Decision(NamedTuple):
    """The user's acceptance or rejection of one match, as a decisions file holds it."""

    id: str
    kind: str
    status: Literal["accepted", "rejected"]
    form: str | None = None
    """The name of the accepted form. If it is None, the match takes the first choice of whichever target is set."""
    digest: str | None = None
    """The digest that the rule had when its match was accepted. Other decisions have none."""

    @property
    def family(self) -> Family | None:
        """The registered family whose match the decision is on. A decision on a rule's match has none."""
        return next((each for each in FAMILIES.values() if self.kind in each.kinds and each.id_suffix in self.id), None)

    @property
    def is_on_a_place(self) -> bool:
        """Whether the decision is on a place that would break in float16."""
        return self.kind in WITHOUT_PLACES.kinds and WITHOUT_PLACES.owns_id(self.id)

    @property
    def is_on_a_change(self) -> bool:
        """Whether the decision is on a region in which a second model differs."""
        return self.kind in changes.KINDS and f"@{changes.NAME}" in self.id


@dataclass(frozen=True)
class Decisions:
    """The contents of a decisions file."""

    model: str = ""
    """The model's file name, for people to read. The decisions apply to any export whose matches have the same ids."""
    target: str = DEFAULT_TARGET
    max_opset: int | None = None
    shapes: ShapeOverrides | None = None
    precision: Precision = AS_EXPORTED
    entries: tuple[Decision, ...] = ()
    families: tuple[str, ...] | None = None
    """The names of the families that were looked for. A file of version 1 or 2 has none, and means the default."""
    seal: str = ""
    """The fingerprint of a float16 model that has passed its check. Just that model is saved again without one."""
    remarks: tuple[str, ...] = ()
    """A warning for each key of the file that is misspelt or means nothing, and for each unknown family."""
    extras: Mapping[str, Any] = field(default_factory=dict)
    """The file's unknown keys, such as a note, with their values. An inspector writes them back."""
    changes: str | None = None
    """The file of the second model, if there is one. Its path is relative to the folder of the first."""

    def second_model(self, first: Path | None) -> Path | None:
        """The path of the file whose changes were reviewed, given that of the first model."""
        return None if self.changes is None else (first.parent if first else Path()) / self.changes

    @property
    def settings(self) -> tuple[str, int | None, ShapeOverrides | None, Precision]:
        return self.target, self.max_opset, self.shapes, self.precision

    @property
    def rules(self) -> list[str]:
        """The names of the user's rules on whose matches there are decisions. A file never holds their code."""
        others = (each for each in self.entries if not (each.family or each.is_on_a_place or each.is_on_a_change))
        return sorted({entry.kind for entry in others})

    def filling_in(
        self, target: str | None, max_opset: int | None, shapes: ShapeOverrides | None, precision: str | None
    ) -> tuple[str, int | None, ShapeOverrides | None, Precision]:
        """The given settings, with the file's value in place of each that is missing."""
        max_opset = self.max_opset if max_opset is None else max_opset
        return target or self.target, max_opset, shapes or self.shapes, self.precision.named(precision)

    def to_json(self) -> str:
        entries = [
            {name: value for name, value in each._asdict().items() if value is not None} for each in self.entries
        ]
        settings: dict[str, object] = {
            "model": self.model,
            "target": self.target,
            "max_opset": self.max_opset,
            "shapes": self.shapes,
        }
        settings |= {"families": names_of(default_families()) if self.families is None else self.families}
        settings |= {"precision": self.precision.name} if self.precision.converts else {}
        settings |= {"changes": self.changes} if self.changes else {}
        rules = {"rules": self.rules} if self.rules else {}
        extras = {f"my note on {key}" if key.lower() in _SETTINGS else key: value for key, value in self.extras.items()}
        data = {"format": FORMAT, "version": VERSION, **settings, **rules, **extras, "decisions": entries}
        if self.precision.places is not None:
            data |= {_PLACES: self.precision.places_as_json(), _SEAL: self.seal}
        return json.dumps(data, indent=2, ensure_ascii=False, default=int) + "\n"


def path_for_a_file(second: Path | None, first: Path | None) -> str | None:
    """How a decisions file names a second model: relative to the first, so that the two can be moved together."""
    if second is None or first is None or second.anchor != first.anchor:
        return str(second) if second else None
    return Path(os.path.relpath(second, first.parent)).as_posix()


def read_decisions(source: PathLike) -> Decisions:
    path = user_path(source)
    return parse_decisions(content_of(path), path)


def content_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise NormvizError(f"Cannot read the decisions in {path}: {error.strerror}.") from None


def parse_decisions(content: bytes, path: Path) -> Decisions:
    try:
        data = json.loads(content)  # Given bytes, json detects a byte-order mark and UTF-16.
    except (ValueError, RecursionError) as error:
        require_fetched(path)
        raise NormvizError(f"{path} is not a decisions file: it is not valid JSON ({error}).") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT or not isinstance(data.get("version"), int):
        raise NormvizError(
            f'{path} is not a decisions file: it lacks "format": "{FORMAT}" or a whole number as "version".'
        )
    if data["version"] > VERSION:
        raise NormvizError(
            f"{path} has format version {data['version']}, and this normviz reads {VERSION}. Upgrade it."
        )
    if not isinstance(entries := data.get("decisions"), list):
        raise NormvizError(f'{path} has no list of "decisions".')
    decisions = tuple(_entry(entry, f"Decision {number} in {path}") for number, entry in enumerate(entries, 1))
    _require_one_each(decisions, path)
    names = {key: name for key in data if key not in _OTHER_KEYS and (name := _setting_for(key, data["version"], path))}
    settings = _settings(data, names, path)
    extras = {key: value for key, value in data.items() if key not in _OTHER_KEYS and key not in names}
    remarks = [f"The key {key!r} in {path} means nothing to normviz, and was passed over." for key in extras]
    remarks += [
        f'The key {key!r} in {path} was read as "{name}".' for key, name in sorted(names.items()) if key != name
    ]
    remarks += [
        f"'{entry['id']}' has the key {key!r}, which means nothing. Did you mean 'form'?"
        for entry in entries
        for key in entry.keys() - set(Decision._fields)
        if difflib.get_close_matches(key.lower(), ["form"], cutoff=0.7)
    ]
    model, target = str(data.get("model", "")), str(settings.get("target", DEFAULT_TARGET))
    shapes = settings.get("shapes") or None
    families = _families(settings.get("families"), path, remarks)
    own = target, settings.get("max_opset"), shapes, _precision(settings.get("precision"), data.get(_PLACES), path)
    if not isinstance(second := settings.get("changes"), str | None):
        raise NormvizError(f'The "changes" of {path} must be the path of a model, not {second!r}.')
    return Decisions(model, *own, decisions, families, str(data.get(_SEAL) or ""), tuple(remarks), extras, second)


def _precision(name: Any, places: object, path: Path) -> Precision:
    try:
        return Precision(places=None if places is None else places_from_json(places)).named(name)
    except NormvizError as error:
        raise NormvizError(f"{path} cannot be used. {error}") from None
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise NormvizError(f'The "{_PLACES}" of {path} are damaged ({error}). Remove them to search anew.') from None


def _families(given: object, path: Path, remarks: list[str]) -> tuple[str, ...] | None:
    """The names in a file's "families" that this normviz knows. A warning on each other one is added to `remarks`."""
    if given is None:
        return None
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise NormvizError(f'The "families" of {path} must be a list of names, such as ["norms"], not {given!r}.')
    unknown = [name for name in names if name not in (*FAMILIES, ALL)]
    remarks += [f"{path} names the family {name!r}, which this normviz does not have." for name in unknown]
    return tuple(name for name in names if name not in unknown)


def _require_one_each(decisions: Iterable[Decision], path: Path) -> None:
    first: dict[str, Decision] = {}
    for decision in decisions:
        if first.setdefault(decision.id, decision) != decision:
            raise NormvizError(f"{path} has two different decisions on '{decision.id}'. Remove one.")


def _settings(data: dict[str, Any], names: Mapping[str, str], path: Path) -> dict[str, Any]:
    """The settings that have a value, under their proper names. `names` has the setting that each key spells."""
    settings: dict[str, Any] = {}
    for key, name in names.items():
        if (value := data[key]) is not None and settings.setdefault(name, value) != value:
            raise NormvizError(f'{path} gives "{name}" twice, as {settings[name]!r} and as {value!r}. Remove one.')
    return settings


def _setting_for(key: str, version: int, path: Path) -> str | None:
    """The setting that a key spells in any case and with any separator, as "max-opset" and "maxOpset" do.

    A key that only resembles one is an error, since to pass over it could write a model for the wrong runtime.
    """
    by_letters = {name.replace("_", ""): name for name in _SETTINGS}
    letters = re.sub(r"[\W_]", "", key.lower())
    of_version = [each for each, name in by_letters.items() if _SETTINGS[name] <= max(version, 1)]
    likeness = re.sub("y$", "ies", letters)  # The singular "family" is otherwise too far from its setting.
    if letters not in by_letters and (near := difflib.get_close_matches(likeness, of_version, 1, cutoff=0.75)):
        raise NormvizError(f'{path} has the key {key!r}, which means nothing. Did you mean "{by_letters[near[0]]}"?')
    is_a_note = letters in ("precision", "changes") and letters not in of_version  # An older file may say anything.
    return None if is_a_note else by_letters.get(letters)


def _entry(entry: Any, subject: str) -> Decision:
    if not isinstance(entry, dict) or not all(isinstance(entry.get(key), str) for key in ("id", "kind")):
        raise NormvizError(f'{subject} needs an "id" and a "kind".')
    if entry.get("status") not in ("accepted", "rejected"):
        raise NormvizError(f'{subject} has the status {entry.get("status")!r}; it must be "accepted" or "rejected".')
    if not isinstance(form := entry.get("form"), str | None):
        raise NormvizError(f'{subject} has the form {form!r}; it must be a name, such as "layer-norm".')
    # A short name such as GroupNorm is valid as a kind, since people copy it from the inspector and the commands.
    kinds = (each for family in FAMILIES.values() if family.id_suffix in entry["id"] for each in family.kinds)
    kind = next((each for each in kinds if short_name(each) == entry["kind"]), entry["kind"])
    if entry["status"] == "rejected":
        return Decision(entry["id"], kind, "rejected")
    return Decision(entry["id"], kind, "accepted", form or None, str(entry.get("digest") or "") or None)
