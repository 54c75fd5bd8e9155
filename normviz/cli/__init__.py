"""The command line."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TextIO

from normviz.cli.arguments import parse
from normviz.cli.commands import BAD_INPUT, DONE, INTERRUPTED
from normviz.cli.terminal import say
from normviz.errors import NormvizError


def main(argv: Sequence[str] | None = None) -> int:
    args = parse(list(sys.argv[1:] if argv is None else argv))
    try:
        with _unwinding_on_signals():
            status = int(args.run(args))
            sys.stdout.flush()
    except NormvizError as error:
        _complain(str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as in `normviz scan model.onnx | head`
        _flush_or_discard(sys.stdout)
        return DONE
    except OSError as error:
        _complain(f"Cannot {f'use {error.filename}' if error.filename else 'print'}: {error.strerror}.")
        return BAD_INPUT
    return status


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into SystemExit inside this context, so that clean-up code runs.

    By default these signals end Python on the spot, which would leave temporary and half-written files behind.
    """
    is_main = threading.current_thread() is threading.main_thread()
    endings = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")] if is_main else []
    with ExitStack() as restore:
        for ending in endings:
            if signal.getsignal(ending) == signal.SIG_DFL:  # A signal that is ignored, as under nohup, stays so.
                restore.callback(signal.signal, ending, signal.signal(ending, lambda number, _: sys.exit(128 + number)))
        yield


def _complain(sentence: str) -> None:
    _flush_or_discard(sys.stdout)
    with suppress(OSError):
        say(f"normviz: {sentence}", error=True)
    _flush_or_discard(sys.stderr)


def _flush_or_discard(stream: TextIO) -> None:
    """Flush the stream, or redirect it to the null device if it cannot be written.

    Python would otherwise try to flush it again as it exits, and change the exit status.
    """
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
