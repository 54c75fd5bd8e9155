"""The command line."""

import os
import sys
from collections.abc import Sequence

from normviz.cli.arguments import parse
from normviz.cli.commands import BAD_INPUT, DONE, INTERRUPTED
from normviz.cli.terminal import say
from normviz.errors import NormvizError


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(list(sys.argv[1:] if argv is None else argv))
    try:
        return int(args.run(args))
    except NormvizError as error:
        say(f"normviz: {error}", error=True)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as in `normviz scan model.onnx | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
