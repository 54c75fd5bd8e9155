"""The base of the forms that write one of ONNX Runtime's own ops for its CUDA provider."""

from collections.abc import Mapping

from normviz.providers.catalogue import CUDA
from normviz.rewrite.form import Form


class CudaForm(Form):
    provider = CUDA

    @property
    def domains(self) -> Mapping[str, int]:
        return {"com.microsoft": 1}
