"""Write the pretrained models that mixes.py takes, each with real inputs to choose a mix on, and others to test it on.

Usage: python make_pretrained.py FOLDER   (needs torch, transformers, scikit-image and onnx, and Hugging Face's hub)
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import skimage
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoTokenizer, ResNetForImageClassification, T5EncoderModel

SENTENCES = (
    "The quick brown fox jumps over the lazy dog while the farmer watches.",
    "She booked a table for two at the restaurant on the corner.",
    "Heavy rain is expected in the north of the country by Thursday evening.",
    "The committee postponed its decision until the auditors had reported.",
    "Water boils at a lower temperature on a high mountain.",
    "My laptop no longer starts since the last update was installed.",
)
PHOTOGRAPHS = ("chelsea", "astronaut", "coffee", "rocket", "hubble_deep_field", "immunohistochemistry")


class FirstOutput(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *inputs):
        return self.inner(*inputs)[0]


def save_inputs(path, samples):
    """Write one file for each set of inputs: NAME.0.npz, NAME.1.npz and so on."""
    for number, sample in enumerate(samples):
        np.savez(path.with_suffix(f".{number}.npz"), **sample)


def export(module, sample, axes, path):
    inputs = tuple(map(torch.from_numpy, sample.values()))
    options = {"input_names": list(sample), "output_names": ["output"], "dynamic_axes": dict.fromkeys(sample, axes)}
    torch.onnx.export(FirstOutput(module).eval(), inputs, str(path), opset_version=14, dynamo=False, **options)


def minilm(path):
    name = "Xenova/all-MiniLM-L6-v2"
    shutil.copyfile(hf_hub_download(name, "onnx/model.onnx"), path)
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    save_inputs(path, [tokenizer(each, return_tensors="np", return_token_type_ids=True) for each in SENTENCES])


def t5(path):
    name = "google-t5/t5-small"
    tokenizer = AutoTokenizer.from_pretrained(name)
    samples = [dict(tokenizer(f"translate English to German: {each}", return_tensors="np")) for each in SENTENCES]
    export(
        T5EncoderModel.from_pretrained(name, attn_implementation="eager"), samples[0], {0: "batch", 1: "tokens"}, path
    )
    save_inputs(path, samples)


def resnet50(path):
    samples = []
    for name in PHOTOGRAPHS:
        pixels = skimage.transform.resize(getattr(skimage.data, name)(), (224, 224))
        standardized = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        samples.append({"pixels": np.ascontiguousarray(standardized.transpose(2, 0, 1)[None], np.float32)})
    export(ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), samples[0], {0: "batch"}, path)
    save_inputs(path, samples)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    with torch.no_grad():
        for make in (minilm, t5, resnet50):
            make(folder / f"{make.__name__}.onnx")
