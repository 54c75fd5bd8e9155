"""Write the pretrained transformers that attention.py takes, as PyTorch's default exporter writes them.

Usage: python make_transformers.py FOLDER   (needs torch, transformers, onnxscript, and Hugging Face's hub)
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from make_pretrained import SENTENCES

TEXT_MODELS = {
    "distilbert": (
        transformers.AutoModelForSequenceClassification,
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        {},
    ),
    "flan": (transformers.T5EncoderModel, "google/flan-t5-small", {"attn_implementation": "eager"}),
    "smollm2": (transformers.AutoModelForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct", {"use_cache": False}),
}


class ByName(torch.nn.Module):
    def __init__(self, inner, names):
        super().__init__()
        self.inner, self.names = inner, names

    def forward(self, *inputs):
        return self.inner(**dict(zip(self.names, inputs, strict=True)))[0]


def export(module, sample, axes, path):
    np.savez(path.with_suffix(".npz"), **{name: tensor.numpy() for name, tensor in sample.items()})
    options = {"input_names": list(sample), "dynamic_shapes": ((axes,) * len(sample),), "verbose": False}
    torch.onnx.export(ByName(module, list(sample)).eval(), tuple(sample.values()), path, **options)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    dinov2 = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    export(dinov2, {"pixel_values": torch.randn(2, 3, 224, 224)}, {0: "batch"}, folder / "dinov2.onnx")
    whisper = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    export(whisper, {"input_features": torch.randn(2, 80, 3000) / 3}, {0: "batch"}, folder / "whisper.onnx")
    for stem, (kind, name, settings) in TEXT_MODELS.items():
        tokens = transformers.AutoTokenizer.from_pretrained(name)(
            list(SENTENCES[:2]), padding=True, return_tensors="pt"
        )
        sample = {key: tokens[key] for key in ("input_ids", "attention_mask")}
        module = kind.from_pretrained(name, dtype=torch.float32, **settings)
        export(module, sample, {0: "batch", 1: "tokens"}, folder / f"{stem}.onnx")
