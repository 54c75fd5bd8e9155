"""The prefix of the names that a form gives to its new nodes and tensors."""

import posixpath
from collections import defaultdict
from collections.abc import Container, Iterable

from normviz.rewrite.finding import Finding


class Prefixes:
    """Chooses each finding's prefix: its module if it is the only finding there, and otherwise the name of its output.

    For a chain only the other chains count, so that adding a rule changes none of the names that a built-in fold gives.
    """

    def __init__(self, findings: Iterable[Finding], taken: Container[str]) -> None:
        self._taken = taken
        self._ends_of_chains: dict[str, set[str]] = defaultdict(set)
        self._ends: dict[str, set[str]] = defaultdict(set)
        for finding in (each for each in findings if not each.refusal):
            self._ends[_module(finding)].add(finding.end.output)
            if finding.is_chain:
                self._ends_of_chains[_module(finding)].add(finding.end.output)

    def of(self, finding: Finding) -> str:
        module = _module(finding)
        is_alone = len((self._ends_of_chains if finding.is_chain else self._ends)[module]) == 1
        return module if module.strip("/") and module not in self._taken and is_alone else finding.end.output


def _module(finding: Finding) -> str:
    return posixpath.dirname(finding.anchor.name)
