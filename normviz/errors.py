"""The errors that a user can fix."""


class NormvizError(Exception):
    """Bad input or usage. The message names the cause and, where there is one, the fix."""


class OutputsDifferError(NormvizError):
    """The folded model was compared with the original, and did not pass."""
