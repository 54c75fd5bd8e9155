"""Write the full-size models that the other benchmarks take. They have random weights, in two types.

Usage: python make_models.py FOLDER   (needs torch, diffusers and onnx, and about 16 GB of memory)
"""

import sys
import tempfile
from pathlib import Path

import onnx
import torch
from diffusers import AutoencoderKL, UNet2DConditionModel

IMAGE = {0: "batch", 2: "height", 3: "width"}


class FirstOutput(torch.nn.Module):
    def __init__(self, inner, method):
        super().__init__()
        self.inner, self.method = inner, method
        for module in inner.modules():
            if isinstance(module, torch.nn.GroupNorm | torch.nn.LayerNorm):  # they start as ones and zeros
                module.weight.data.uniform_(0.5, 1.5)
                module.bias.data.normal_(0, 0.3)

    def forward(self, *inputs):
        return getattr(self.inner, self.method)(*inputs, return_dict=False)[0]


def export(module, inputs, axes, opset, path):
    options = {"dynamo": False, "opset_version": opset, "input_names": list(axes), "dynamic_axes": axes}
    torch.onnx.export(module.eval(), inputs, str(path), output_names=["output"], **options)


@torch.no_grad()
def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 4, "up_block_types": ["UpDecoderBlock2D"] * 4}
    vae = AutoencoderKL(**blocks, block_out_channels=(128, 256, 512, 512), layers_per_block=2, sample_size=512)
    latent = torch.randn(1, 4, 8, 8)
    decoder = FirstOutput(vae, "decode")
    export(decoder, (latent,), {"latent": IMAGE}, 17, folder / "vae.onnx")
    export(decoder.half(), (latent.half(),), {"latent": IMAGE}, 17, folder / "vae_float16.onnx")

    unet = FirstOutput(UNet2DConditionModel(sample_size=64, cross_attention_dim=768), "forward")
    axes = {"sample": IMAGE, "timestep": {0: "batch"}, "context": {0: "batch", 1: "tokens"}}
    inputs = latent, torch.tensor([10.0]), torch.randn(1, 77, 768)
    for name, dtype in (("unet.onnx", torch.float32), ("unet_float16.onnx", torch.float16)):
        with tempfile.TemporaryDirectory() as scratch:
            export(unet.to(dtype), tuple(each.to(dtype) for each in inputs), axes, 14, Path(scratch, name))
            model = onnx.load(Path(scratch, name))
        (folder / f"{name}.data").unlink(missing_ok=True)
        onnx.save(model, folder / name, save_as_external_data=True, location=f"{name}.data")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
