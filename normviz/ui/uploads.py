"""The folders that hold what the user uploads."""

import filecmp
import itertools
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from normviz.errors import NormvizError
from normviz.files.paths import user_path

_UPLOADS = "normviz-uploads"
_DATA_ENDINGS = ("data", ".bin", ".weight", ".weights")


def models_among(names: Sequence[str]) -> list[str]:
    """The names of the models among the files that the user has picked.

    The shortest name comes first, since a tool names its result by adding to the name of the original.
    """
    if found := sorted((name for name in names if name.lower().endswith(".onnx")), key=len):
        return found
    if others := [name for name in names if not name.lower().endswith(_DATA_ENDINGS)]:
        return others[:1]  # Opening it will tell what it is.
    raise NormvizError(
        f"{names[0]} holds only weights, and no graph. Upload again, and pick it together with its .onnx file."
    )


def models() -> list[Path]:
    return sorted(Path(_UPLOADS).glob("*/*.onnx"))


def new_folder() -> int:
    """Make a folder for one upload, and return its number.

    With a folder of its own, an upload can neither overwrite another's model nor pick up its weights.
    """
    try:
        Path(_UPLOADS).mkdir(exist_ok=True)
        for number in itertools.count(1):
            with suppress(FileExistsError):
                Path(_UPLOADS, str(number)).mkdir()
                break
    except OSError as error:
        raise NormvizError(f"Cannot upload to {user_path(_UPLOADS)}: {error.strerror}.") from None
    return number


def append(folder: int, name: str, piece: bytes) -> None:
    path = _path(folder, name)
    try:
        with path.open("ab") as file:
            file.write(piece)
    except OSError as error:
        raise NormvizError(f"Cannot upload to {path}: {error.strerror}.") from None


def finish(folder: int, name: str) -> Path:
    """Complete an upload, and return the path of its model.

    If the same files were uploaded before, the earlier path is returned, by which their decisions are found. Files that
    the earlier upload lacked, such as the weights, are added to it.
    """
    model = _path(folder, name)
    uploads = (each / model.name for each in sorted(model.parent.parent.iterdir()) if each != model.parent)
    earlier = next((each for each in uploads if each.is_file() and _is_repeated(each.parent, model.parent)), None)
    if earlier is None:
        return model
    for file in model.parent.iterdir():
        if not earlier.with_name(file.name).exists():
            file.rename(earlier.with_name(file.name))
    shutil.rmtree(model.parent)
    return earlier


def _is_repeated(earlier: Path, later: Path) -> bool:
    names = [file.name for file in earlier.iterdir()]
    return filecmp.cmpfiles(earlier, later, names, shallow=False)[0] == names


def _path(folder: int, name: str) -> Path:
    return Path(_UPLOADS, str(int(folder)), Path(name).name).absolute()
