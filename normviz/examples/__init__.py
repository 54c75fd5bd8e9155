"""The bundled models."""

from pathlib import Path

from normviz.errors import NormvizError

FOLDER = Path(__file__).parent
EXAMPLES = {
    "vae": "A small Stable Diffusion VAE decoder: 14 GroupNorms",
    "unet": "A small diffusion UNet: GroupNorms and LayerNorms",
    "bert": "A small BERT: spelt-out LayerNorms",
    "llama": "A small Llama: RMSNorms",
    "llama-float16": "That Llama in float16, where three norms overflow",
    "t5-like": "A small float32 encoder whose residual stream is too large for float16",
    "outlier": "A small float32 encoder in which two layers read a very large activation",
    "outlier-int8": "That encoder as ONNX Runtime's dynamic quantizer wrote it",
    "resnet": "A small ResNet: BatchNorms beside Convs and a dense layer",
    "groupnorm": "One GroupNorm from PyTorch",
    "groupnorm-keras": "One channels-last GroupNorm from Keras",
    "gamma-on-width": "A GroupNorm whose Mul runs along the wrong axis, and so stays outside the fold",
    "clip-rank": "A trap: Max and Min that raise the rank",
    "lrn-even": "A trap: an LRN with an even window",
    "traced": "A wrong export: tracing has fixed a length",
}


def example(name: str = "vae") -> Path:
    """The path of a bundled model."""
    if name not in EXAMPLES:
        raise NormvizError(f"There is no example {name!r}. Choose from {', '.join(EXAMPLES)}.")
    return FOLDER / f"{name}.onnx"
