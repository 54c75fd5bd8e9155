"""Write a model with its inputs and outputs as a folder in the layout of ONNX's own tests."""

import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx

from normviz.errors import NormvizError
from normviz.files.arrays import Direction
from normviz.files.paths import PathLike, spare_beside, user_path, writing_to
from normviz.files.save import save
from normviz.files.source import Model
from normviz.files.weights import Array


def require_free(destination: PathLike) -> Path:
    """The path of the destination folder. Raises an error unless the folder is empty or does not exist yet."""
    folder = user_path(destination)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise NormvizError(
            f"{folder} exists already, and is not an empty folder. Name another, so that nothing is lost."
        )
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
    spare, (inputs, outputs) = spare_beside(folder), tensors
    with writing_to(folder):
        try:
            (data_set := spare / "test_data_set_0").mkdir(parents=True)
            _save_tensors(data_set, "input", skeleton.graph.input, inputs)
            _save_tensors(data_set, "output", skeleton.graph.output, outputs)
            save(skeleton, origin, spare / "model.onnx", ())
            folder.mkdir(exist_ok=True)
            for each in spare.iterdir():
                shutil.move(each, folder)
        finally:
            shutil.rmtree(spare, ignore_errors=True)
    return folder


def _save_tensors(
    data_set: Path, role: Direction, values: Iterable[onnx.ValueInfoProto], arrays: Mapping[str, Array]
) -> None:
    for number, value in enumerate(values):
        array = arrays[value.name].astype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        onnx.save_tensor(onnx.numpy_helper.from_array(array, value.name), data_set / f"{role}_{number}.pb")
