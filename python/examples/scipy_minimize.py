"""SciPy's L-BFGS-B looks for the faintest picture that reads as a 3. Run it from the repository's root."""

import numpy as np
from scipy.optimize import minimize

import backdrive

model = backdrive.load("assets/digits.onnx")
goal = model.compile_grad("cross_entropy(probabilities, 3) + 0.01 * sum(image)", np.zeros((28, 28, 1)))


def value_and_gradient(pixels: np.ndarray) -> tuple[float, np.ndarray]:
    """SciPy works on flat vectors."""
    value, gradients = goal(pixels.reshape(28, 28, 1))
    return value, np.ravel(gradients["image"])


found = minimize(value_and_gradient, np.full(784, 0.1), jac=True, bounds=[(0, 1)] * 784, method="L-BFGS-B")
probabilities = model.eval(found.x.reshape(28, 28, 1))["probabilities"]
print(f"after {found.nfev} gradients it reads as {probabilities.argmax()}, with probability {probabilities.max():.2f}")
