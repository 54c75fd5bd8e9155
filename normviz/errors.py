"""The errors that a user can mend."""


class NormvizError(Exception):
    """Bad input or usage. The message names the cause and, where there is one, the mend."""


class OutputsDifferError(NormvizError):
    """The folded model was compared with the original, and failed."""
