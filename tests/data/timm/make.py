"""Saves tiny networks with random weights as timm saves them, with what timm computes for one picture."""

import json
from pathlib import Path

import timm
import torch
from timm.models._hub import save_for_hf
from timm.models.vgg import VGG, cfgs, default_cfgs

torch.manual_seed(0)
narrow = dict(num_classes=3, channels=(2, 4, 4, 4), layers=(2, 1, 1, 1), zero_init_last=False)
vgg = VGG([v if v == "M" else 4 for v in cfgs["vgg11"]], 3, mlp_ratio=1 / 1024, norm_layer=torch.nn.BatchNorm2d)
vgg.pretrained_cfg = {**default_cfgs["vgg11_bn"].default.to_dict(), "architecture": "vgg11_bn"}
models = {
    "resnet": (timm.create_model("resnet18", **narrow), "layer2"),
    "seresnext": (timm.create_model("seresnext26d_32x4d", cardinality=2, base_width=64, stem_width=2, **narrow), "layer2"),
    "vgg": (vgg, "features.6"),
}
for name, (model, layer) in models.items():
    for norm in (m for m in model.modules() if isinstance(m, torch.nn.BatchNorm2d)):
        for values, low in [(norm.weight, 0.5), (norm.bias, 0), (norm.running_mean, -0.5), (norm.running_var, 0.5)]:
            values.data.uniform_(low, low + 1)
    folder = Path(__file__).parent / name
    save_for_hf(model.eval().half(), folder, safe_serialization=True)
    model.double()
    steps = torch.arange(3 * 224 * 224).reshape(1, 3, 224, 224)
    image = (steps * steps % 251 / 251).double().requires_grad_()
    mean, std = (torch.tensor(model.pretrained_cfg[key]).reshape(3, 1, 1) for key in ["mean", "std"])
    seen = []
    model.get_submodule(layer).register_forward_hook(lambda _, __, output: seen.append(output.mean().item()))
    logits = model((image - mean) / std)
    logits[0, 1].backward()
    slopes = image.grad.square().sum((0, 2, 3)).sqrt()
    expected = {"logits": logits[0].tolist(), "layer": layer, "mean": seen, "gradient_norms": slopes.tolist()}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
