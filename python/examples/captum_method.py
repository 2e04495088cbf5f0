"""Captum's GradientShap runs on backdrive's engine. Run it from the repository's root."""

import numpy as np
import torch
from captum.attr import GradientShap

import backdrive
from backdrive.torch import module

layer = module(backdrive.load("assets/digits.onnx"))
digits = torch.tensor(np.fromfile("assets/digits.u8", np.uint8).reshape(10, 28, 28, 1) / 255, dtype=torch.float32)
seven, others = digits[7:8], digits[:7]

credit = GradientShap(layer).attribute(seven, baselines=others, target=7, n_samples=200)
rise = layer(seven)[0, 7] - layer(others)[:, 7].mean()
print(f"the attributions sum to {credit.sum():.2f}, and the probability of a 7 rises by {rise:.2f}")
