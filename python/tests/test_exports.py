"""Exports beside their originals, and float64 where it matters."""

import numpy as np
import pandas
import pytest
import torch
import transformers
from skl2onnx import update_registered_converter
from skl2onnx.common.shape_calculator import calculate_linear_regressor_output_shapes
from skl2onnx.operator_converters.linear_regressor import convert_sklearn_linear_regressor
from sklearn.compose import make_column_transformer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import backdrive

pytestmark = pytest.mark.filterwarnings("ignore::backdrive.Notice")


def test_a_gaussian_process_keeps_its_doubles_in_every_task():
    random = np.random.default_rng(0)
    known = random.random((60, 2))
    process = GaussianProcessRegressor(RBF(0.6), optimizer=None).fit(known, -((known - [0.3, 0.6]) ** 2).sum(1))
    model = backdrive.from_sklearn(process)
    name = model.outputs[0].name
    x = random.random((5, 2))
    with pytest.warns(backdrive.Notice, match="float64"):
        mean = model.eval(x)[name]
    assert mean.dtype == np.float64
    np.testing.assert_allclose(mean.ravel(), process.predict(x), atol=1e-8)
    slopes = -2 * (x - [0.3, 0.6])
    np.testing.assert_allclose(model.grad(f"sum({name})", x)["X"], slopes, atol=2e-3)
    np.testing.assert_allclose(model.jacobian(name, x[:1])["X"].ravel(), slopes[0], atol=2e-3)
    done = model.optimize(x, maximize=f"sum({name})", optimizer="lbfgs", bounds={"X": (0, 1)}, steps=30)
    np.testing.assert_allclose(done.inputs["X"], [[0.3, 0.6]] * 5, atol=2e-3)
    best = model.design({"a": (0, 1), "b": (0, 1)}, outputs="mean", maximize="mean", top=1, starts=8).designs[0]
    np.testing.assert_allclose([best["a"], best["b"]], [0.3, 0.6], atol=2e-3)
    assert model.eval(x, device=backdrive.Device("cpu", precision="f32"))[name].dtype == np.float32


@pytest.mark.parametrize("has_example", [True, False])
@pytest.mark.parametrize(("offset", "dtype"), [(0, np.float32), (1.7e9, np.float64)])
def test_doubles_are_kept_only_where_they_matter(offset, dtype, has_example):
    seconds = np.random.default_rng(0).uniform(0, 100, (40, 1))
    pipeline = make_pipeline(StandardScaler(), LinearRegression()).fit(offset + seconds, seconds)
    model = backdrive.from_sklearn(pipeline, offset + seconds if has_example else None)
    found = model.eval(offset + seconds)["variable"]
    assert found.dtype == dtype
    np.testing.assert_allclose(found, seconds, atol=1e-3)


def test_rows_are_made_up_for_an_encoder_of_numbers():
    data = pandas.DataFrame({"size": [0.5, 1.5, 2.5, 0.5], "line": [10, 10, 30, 30]})
    columns = make_column_transformer((StandardScaler(), ["size"]), (OneHotEncoder(), ["line"]))
    pipeline = make_pipeline(columns, LogisticRegression()).fit(data, [3, 3, 7, 7])
    labels = next(iter(backdrive.from_sklearn(pipeline).eval(data).values()))
    np.testing.assert_array_equal(labels.ravel(), pipeline.predict(data))


def test_an_estimator_that_is_exported_wrongly_raises():
    class Floored(LinearRegression):
        def predict(self, rows):
            return np.maximum(super().predict(rows), 0)

    converters = calculate_linear_regressor_output_shapes, convert_sklearn_linear_regressor
    update_registered_converter(Floored, "Floored", *converters)
    with pytest.raises(ValueError, match="export differs from the original"):
        backdrive.from_sklearn(Floored().fit([[-1], [1]], [-1, 1]))


def test_a_module_that_is_exported_wrongly_raises():
    class Fickle(torch.nn.Module):
        def forward(self, x):
            return x + 1 if torch.compiler.is_exporting() else x

    with pytest.raises(ValueError, match="export differs from the original: `output`"):
        backdrive.from_torch(Fickle(), torch.rand(1, 4))


class Forgetful(transformers.BertForSequenceClassification):
    """Its export takes no notice of the mask."""

    def forward(self, input_ids, attention_mask, **options):
        return super().forward(input_ids, None if torch.compiler.is_exporting() else attention_mask, **options)


def test_a_transformer_that_is_exported_wrongly_raises_and_replaces_nothing(tmp_path):
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "few", "more", "words", "than"]
    tokenizer = transformers.BertTokenizer(vocab={word: place for place, word in enumerate(words)})
    sizes = {"vocab_size": 10, "hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(**sizes, num_hidden_layers=1, initializer_range=0.5)
    network = transformers.BertForSequenceClassification(config).eval()
    model = backdrive.from_transformers(network, tokenizer, tmp_path)
    wanted = network(**tokenizer("more words", return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(model.eval(model.tokenize("more words"))["logits"], wanted, atol=1e-4)

    before = {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="export differs from the original: `logits`"):
        backdrive.from_transformers(Forgetful(config), tokenizer, tmp_path)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == before
