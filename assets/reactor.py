"""Fits the surrogate `reactor.onnx` to a made-up reactor. It needs scikit-learn and skl2onnx."""

from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

rng = np.random.default_rng(0)
pressure = rng.uniform(1e5, 5e6, 6000)
temperature = rng.uniform(290, 520, 6000)
a, b, c = rng.dirichlet([1, 1, 1], 6000).T

# Two routes lead to the product: a wide, mild one, and a narrow one that yields more.
heat, load = (temperature - 290) / 230, pressure / 5e6
mild = 0.62 * np.exp(-(((heat - 0.3) / 0.35) ** 2) - ((a - 0.6) / 0.5) ** 2)
harsh = 0.95 * np.exp(-(((heat - 0.8) / 0.1) ** 2) - ((b - 0.6) / 0.2) ** 2 - ((load - 0.7) / 0.25) ** 2)
gain = mild * (0.6 + 0.4 * load) + harsh
purity = 0.999 - 0.03 * heat * load - 0.04 * a * heat + 0.02 * c * (heat - 1) ** 2 * (load - 1)

features = np.stack([pressure, temperature, a, b, c], 1)
network = MLPRegressor(
    hidden_layer_sizes=(32, 32), activation="tanh", solver="lbfgs", max_iter=3000, alpha=1e-3, random_state=0
)
# The purity is fitted in a unit that suits its small range, which the last layer then takes back.
model = make_pipeline(StandardScaler(), network).fit(features, np.stack([gain, 10 * purity], 1))
network.coefs_[-1][:, 1] /= 10
network.intercepts_[-1][1] /= 10
exported = to_onnx(
    model, initial_types=[("x", FloatTensorType([None, 5]))], final_types=[("y", FloatTensorType([None, 2]))]
)
Path(__file__).with_suffix(".onnx").write_bytes(exported.SerializeToString())
