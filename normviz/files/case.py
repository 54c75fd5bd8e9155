"""Write a model with its inputs and outputs as a folder in the layout of ONNX's own tests."""

import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path

import onnx

from normviz.errors import NormvizError
from normviz.files.paths import PathLike, user_path
from normviz.files.save import save
from normviz.files.source import Model
from normviz.files.weights import Array


def require_free(destination: PathLike) -> Path:
    """The path of the destination folder. Raises an error unless the folder is empty or does not exist yet."""
    folder = user_path(destination)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise NormvizError(f"{folder} exists already, and is no empty folder. Name another, so that nothing is lost.")
    return folder


def save_test_case(
    skeleton: onnx.ModelProto,
    origin: Model,
    tensors: tuple[Mapping[str, Array], Mapping[str, Array]],
    destination: PathLike,
) -> Path:
    """Write the model and one test_data_set folder into `destination`, and return that folder.

    `tensors` holds the inputs and then the outputs. The folder gets its files only once all are written.
    """
    folder = require_free(destination)
    spare = folder.with_name(f"{folder.name[:40]}.{secrets.token_hex(4)}.part")
    try:
        (spare / "test_data_set_0").mkdir(parents=True)
        for role, values, arrays in zip(
            ("input", "output"), (skeleton.graph.input, skeleton.graph.output), tensors, strict=True
        ):
            for number, value in enumerate(values):
                array = arrays[value.name].astype(
                    onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
                )
                onnx.save_tensor(
                    onnx.numpy_helper.from_array(array, value.name), spare / f"test_data_set_0/{role}_{number}.pb"
                )
        save(skeleton, origin, spare / "model.onnx", ())
        folder.mkdir(exist_ok=True)
        for each in spare.iterdir():
            shutil.move(each, folder)
    except OSError as error:
        raise NormvizError(f"Cannot write {folder}: {error.strerror}.") from None
    finally:
        shutil.rmtree(spare, ignore_errors=True)
    return folder
