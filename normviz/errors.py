"""The errors that a user can fix."""

from normviz.printable import printable


class NormvizError(Exception):
    """Bad input or usage. The message names the cause and, where there is one, the fix."""

    def __str__(self) -> str:
        return printable(super().__str__())


class OutputsDifferError(NormvizError):
    """The folded model was compared with the original, and did not pass."""

    def __str__(self) -> str:
        """The message, with its line breaks kept, since it holds the printed comparison."""
        return printable(*Exception.__str__(self).split("\n"))
