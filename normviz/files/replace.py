"""Replace files so that a reader finds the old contents or the new, whenever the writer fails or dies."""

import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from normviz.files.paths import spare_beside

Chunks = Iterable[bytes]

_COPY_CHUNK = 1 << 18
_threads_take_turns = threading.Lock()


def replace_file(file: Path, chunks: Chunks) -> None:
    """Write a file atomically. A symbolic link is followed, and a file that exists already keeps its mode."""
    real = file.resolve()
    with ExitStack() as spares:
        _write_spare(spares, real, chunks, like=real).replace(real)


def replace_pair(model: Path, data: Path, data_chunks: Chunks, model_chunks: Callable[[str], Chunks]) -> None:
    """Replace a model and the data file beside it, so that a reader always finds a pair that belongs together.

    `model_chunks` gives the model's bytes, given the file name by which the model is to refer to its data.

    Two files cannot be renamed at once, so an earlier model is first replaced by a *bridge*: the new model, referring
    to its data under a temporary name. Nothing is renamed until all is written, so a full disk leaves the earlier pair.
    """
    real_data = data.resolve()
    with _alone_in(model.parent), ExitStack() as spares:
        new_data = _write_spare(spares, data, data_chunks, like=data if data.exists() else model)
        new_model = _write_spare(spares, model, model_chunks(data.name), like=model)
        if not (model.exists() and data.exists()):
            new_data.replace(real_data)
            new_model.replace(model)
            return
        bridge = _write_spare(spares, model, model_chunks(new_data.name), like=model)
        try:
            bridge.replace(model)
            real_data.unlink()  # This frees the room that the copy needs.
            # A hard link would be quicker than a copy, but onnx refuses a file that has two.
            _write_spare(spares, real_data, _read(new_data), like=new_data).replace(real_data)
            new_model.replace(model)
        except BaseException as error:
            if bridge.exists():
                raise
            # The earlier model is gone, so finish by renaming, which needs neither room nor time. Should that fail
            # too, the bridge is the saved model, and its data must stay.
            spares.pop_all()
            new_data.replace(real_data)
            if new_model.exists():
                new_model.replace(model)
            if not isinstance(error, OSError):
                raise


def _write_spare(spares: ExitStack, destination: Path, chunks: Chunks, *, like: Path) -> Path:
    """Write a temporary file beside the destination, with the mode of `like`, and return its path.

    Closing `spares` removes the file, unless it has been renamed by then.
    """
    spare = spare_beside(destination)
    spares.callback(_remove, spare)
    try:
        with spare.open("xb") as file:
            with suppress(FileNotFoundError, PermissionError):  # some file systems have no modes
                shutil.copymode(like, spare)
            _write(file, chunks, durable=like.exists())
    except BaseException:
        _remove(spare)  # at once, since its room may be needed
        raise
    return spare


def _remove(spare: Path) -> None:
    with suppress(OSError):
        spare.unlink()


def _read(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.read, _COPY_CHUNK), b"")


def _write(file: BinaryIO, chunks: Chunks, *, durable: bool) -> None:
    file.writelines(chunks)
    if durable:  # so that not even a power cut swaps an earlier file for an empty one
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """A context that keeps other threads and processes from saving a model into this folder at the same time.

    Without it, one save's model could end up beside another's data. The lock is on the folder itself, so it leaves no
    file behind.
    """
    with _threads_take_turns, ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # NFS locks files only
                descriptor = os.open(folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
