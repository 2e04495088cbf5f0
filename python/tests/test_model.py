import pickle
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from numpy.typing import ArrayLike

import backdrive
from backdrive import Model


def test_a_model_loads_from_a_path_or_from_bytes(linear_bytes: bytes, tmp_path: Path) -> None:
    path = tmp_path / "linear.onnx"
    path.write_bytes(linear_bytes)
    sources: list[Any] = [path, str(path), linear_bytes, bytearray(linear_bytes)]
    for model in map(backdrive.load, sources):
        assert model.inputs == [backdrive.TensorInfo("x", [None, 2], is_floating=True)]
        assert model.tensor_names == ["x", "z"]
        assert_array_equal(model.eval([[1, 2]])["z"], [[5, 1]])


def test_preprocessing_applies_and_survives_pickling(linear_bytes: bytes) -> None:
    model = pickle.loads(pickle.dumps(backdrive.load(linear_bytes, pixel_max=10, mean=[2, 4], std=2)))
    # [1, 2] becomes [4, 8].
    assert_allclose(model.eval([[1, 2]])["z"], [[20, 4]])


def test_a_pickled_model_is_found_from_another_folder(
    linear_bytes: bytes, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    (tmp_path / "linear.onnx").write_bytes(linear_bytes)
    monkeypatch.chdir(tmp_path)
    model = backdrive.load("linear.onnx")
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(pickle.loads(pickle.dumps(model)).eval([[1, 2]])["z"], [[5, 1]])


@pytest.mark.parametrize(
    "x",
    [
        [[1, 2], [3, 4]],
        ((1.0, 2.0), (3.0, 4.0)),
        np.array([[1, 2], [3, 4]], np.uint8),
        np.array([[1, 2], [3, 4]], np.float16),
        np.array([[1, 2], [3, 4]], ">f4"),
        np.array([[1, 3], [2, 4]], np.float32).T,
        np.array([[2, 0, 1], [4, 0, 3]], np.float32)[:, ::-2],
        np.frombuffer(b"\0" + np.arange(1, 5, dtype=np.float32).tobytes(), np.float32, offset=1).reshape(2, 2),
    ],
)
def test_any_array_like_is_taken(linear: Model, x: ArrayLike) -> None:
    z = linear.eval(x)["z"]
    assert_array_equal(z, np.array([[5, 1], [11, 5]], np.float32), strict=True)
    assert z.flags.writeable


@pytest.mark.parametrize("x", [[["1", "2"]], [[1j, 2]], [[None, 1]]])
def test_what_is_no_real_number_is_refused_by_name(linear: Model, x: Any) -> None:
    with pytest.raises(TypeError, match=r'inputs\["x"\]'):
        linear.eval(x)


@pytest.mark.parametrize("device", ["cpu", "gpu", backdrive.Device("cpu", max_memory=1 << 28)])
def test_gradients_come_by_name(product: Model, device: Any) -> None:
    value, gradients = product.value_and_grad("sum(z)", {"x": [[1, 2]], "y": [[3, 5]]}, device=device)
    assert value == 13
    assert_array_equal(gradients["x"], [[3, 5]])
    assert_array_equal(gradients["y"], [[1, 2]])


@pytest.mark.filterwarnings("ignore::backdrive.Notice")
def test_wrt_chooses_and_an_unused_input_has_no_gradient(product: Model) -> None:
    inputs = {"x": [[1, 2]], "y": [[3, 5]]}
    assert list(product.grad("sum(z)", inputs, wrt="y")) == ["y"]
    assert product.grad("sum(x)", inputs)["y"] is None


def test_the_jacobian_of_a_linear_map_is_its_matrix(linear: Model) -> None:
    assert_array_equal(linear.jacobian("z", [[1, 1]])["x"], [[[[1, 2]], [[3, -1]]]])


def test_the_classifier_reads_the_digits(classifier: Model, digits: ArrayLike) -> None:
    assert_array_equal(classifier.eval(digits)["probabilities"].argmax(axis=1), range(10))


def test_failures_are_built_in_exceptions(linear: Model, product: Model, tmp_path: Path) -> None:
    with pytest.raises(OSError, match=r"absent\.onnx"):
        backdrive.load(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match="`zz`"):
        linear.eval([[1, 2]], tensors="zz")
    with pytest.raises(ValueError, match="`x`"):
        linear.eval([[1, 2, 3]])
    with pytest.raises(ValueError, match="by name"):
        product.eval([[1, 2]])
    with pytest.raises(ValueError, match="`device` must be one of"):
        linear.eval([[1, 2]], device="cuda")  # type: ignore[arg-type]
    with pytest.raises(FloatingPointError):
        linear.grad("sum(log(x))", [[0, 1]])
    with pytest.raises(MemoryError):
        linear.compile(np.ones((10_000, 2)), minimize="sum(z)", device=backdrive.Device("cpu", max_memory=1000))


def test_a_torch_module_gives_torchs_gradients() -> None:
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Dropout(), torch.nn.Linear(4, 2))
    module[1].eval()
    x = torch.randn(5, 3)
    model = backdrive.from_torch(module, x[:1], input_names=["x"])
    assert [part.training for part in module] == [True, False, True, True]

    gradient = model.grad("sum(output ^ 2)", x)["x"]
    module.eval()(x.requires_grad_()).square().sum().backward()
    assert gradient is not None
    assert_allclose(gradient, x.grad.numpy(), atol=1e-5)
