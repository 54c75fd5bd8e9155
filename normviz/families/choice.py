"""Turn what the user gives as `families=`, `rules=` and `changes=` into the families that a model is searched for."""

import difflib
from collections.abc import Iterable, Sequence

from normviz.errors import NormvizError
from normviz.families import changes
from normviz.families.registry import FAMILIES, default_families
from normviz.families.rules.family import family_of
from normviz.families.rules.rule import Rule, distinct_rules
from normviz.files.source import Source, open_model
from normviz.graph.loaded import LoadedModel
from normviz.rewrite.family import Family

ALL = "all"

FamilyNames = str | Sequence[str]
"""A name, several names in a list or between commas, or "all"."""


def chosen_families(
    names: FamilyNames | None, rules: Iterable[Rule] = (), second: Source | None = None
) -> tuple[Family, ...]:
    """The named families, or the default ones, followed by one family for each rule and one for a second model."""
    named = default_families() if names is None else _named(names)
    of_second = [] if second is None else [family_of_changes(second)]
    return (*named, *map(family_of, distinct_rules(rules)), *of_second)


def family_of_changes(second: Source) -> Family:
    return changes.family_of(LoadedModel(open_model(second)))


def _named(names: FamilyNames) -> list[Family]:
    given = [names] if isinstance(names, str) else names
    if not isinstance(given, list | tuple | set) or not all(isinstance(each, str) for each in given):
        raise NormvizError(f"families= takes a name, a list of names or '{ALL}', not {names!r}.")
    wanted = [word.strip() for each in given for word in each.split(",")]
    for name in (name for name in wanted if name not in (*FAMILIES, ALL)):
        near = difflib.get_close_matches(name.lower(), [*FAMILIES, ALL], 1)
        known = ", ".join(map(repr, FAMILIES))
        hint = f"Did you mean '{near[0]}'?" if near else f"Choose among {known}, or '{ALL}'."
        hint = "Give your own rules with rules=, or --rules." if name == "rules" else hint
        hint = "Give the second model with changes=, or --changes." if name == changes.NAME else hint
        raise NormvizError(f"There is no family {name!r}. {hint}")
    return [family for name, family in FAMILIES.items() if name in wanted or ALL in wanted]
