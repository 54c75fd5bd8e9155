"""The families that `families=` and `--families` choose among."""

from collections.abc import Collection

from normviz.rewrite.family import Family

FAMILIES: dict[str, Family] = {}
"""Every registered family by its name. The commands and the inspector offer whatever is in here."""


def register(family: Family) -> None:
    FAMILIES[family.name] = family


def default_families() -> list[Family]:
    return [family for family in FAMILIES.values() if family.is_default]


def names_of(families: Collection[Family]) -> list[str]:
    """The names by which `families=` would choose these families. Those of rules are left out."""
    return [name for name, family in FAMILIES.items() if family in families]
