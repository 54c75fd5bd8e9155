"""Load the user's rewrite rules from a Python file, for --rules."""

import runpy
import sys
import traceback
from contextlib import redirect_stdout
from pathlib import Path

from normviz.errors import NormvizError
from normviz.families.rules.rule import Rule
from normviz.files.formats import require_fetched
from normviz.files.paths import user_path


def rules_in(name: str) -> list[Rule]:
    """Run a Python file, and return the rules that it leaves in its variables, alone or in a list or tuple.

    What the file prints goes to stderr, so that it does not spoil the output of --json.
    """
    path = user_path(name)
    if not path.is_file():
        raise NormvizError(f"There is no file {path}. --rules takes a Python file that makes normviz.Rule objects.")
    require_fetched(path)
    sys.path.append(str(path.parent))  # for the modules beside it, which its functions may import at any time
    try:
        with redirect_stdout(sys.stderr):
            values = runpy.run_path(str(path)).values()
    except Exception as error:
        if isinstance(error, SyntaxError) and error.filename:  # It may lie in a module that the file imports.
            require_fetched(Path(error.filename))
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        what = str(error) if isinstance(error, NormvizError) else f"{type(error).__name__}: {error}"
        raise NormvizError(f"{path}{f', line {lines[-1]}' if lines else ''}: {what}") from None
    flat = (each for value in values for each in (value if isinstance(value, list | tuple) else [value]))
    if not (rules := [each for each in flat if isinstance(each, Rule)]):
        raise NormvizError(f"{path} has no rule. Assign each to a variable, as in shuffle = normviz.Rule(...).")
    return rules
