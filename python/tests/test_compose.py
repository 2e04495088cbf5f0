"""Compiled functions, joined models, and the model as a PyTorch layer."""

import pickle

import numpy as np
import pytest
import torch
import transformers

import backdrive


def test_a_function_follows_its_arguments_and_their_shapes(product):
    function = product.function(device="cpu")
    with pytest.raises(RuntimeError, match="call the function"):
        function.vjp([[1, 1]])
    for rows in (1, 3, 1):
        x, y = np.random.default_rng(rows).normal(size=(2, rows, 2))
        np.testing.assert_allclose(function(x, y), x * y, rtol=1e-6)
        np.testing.assert_allclose(function.vjp(2 * np.ones_like(x)), [2 * y, 2 * x], rtol=1e-6)


def test_a_jacobian_and_a_gradient_by_hand(linear):
    assert linear.function(device="cpu").jacobian([[5, 6]]).reshape(2, 2).tolist() == [[1, 2], [3, -1]]
    goal = linear.compile_grad("sum((z - wanted) ^ 2)", {"x": [9, 9], "wanted": [0, 0]}, device="cpu")
    # An array that is left out is the example's, and not that of the call before.
    for inputs, value, gradient in [({"wanted": [2, 0], "x": [0, 1]}, 1, [-6, 2]), ([1, 0], 10, [20, -2])]:
        found, gradients = goal(inputs)
        assert (found, {name: array.tolist() for name, array in gradients.items()}) == (value, {"x": [gradient]})


def test_a_compiled_evaluation_takes_other_shapes_and_layouts(linear):
    outputs = linear.compile_eval([[0, 0]], device="cpu")
    assert outputs({"x": [[1, 0]]})["z"].tolist() == [[1, 3]]
    assert outputs(np.array([[1.0, 0.0], [1.0, 1.0]]).T)["z"].tolist() == [[3, 2], [2, -1]]
    with pytest.raises(ValueError, match="spare"):
        outputs({"spare": 1})


def test_a_chain_survives_pickling(linear):
    twice = pickle.loads(pickle.dumps(linear.then("again", linear)))
    assert twice.eval([1, 1], device="cpu")["again.z"].tolist() == [[7, 7]]


def test_smallest_and_averaged_attacks(linear):
    # z0 - z1 = 3 * x1 - 2 * x0, which is 0.5 here.
    found = linear.attack([[0.5, 0.5]], eps="smallest", device="cpu")
    assert found.distances == pytest.approx([0.1], rel=5e-3)
    fooled = linear.attack_averaged([[0.5, 0.5], [0.1, 0.9]], eps=0.2, universal=True, device="cpu")
    assert (fooled.accuracy, fooled.found.ravel()) == (0.5, pytest.approx([0.2, -0.2]))


def test_an_export_that_loses_a_detach_is_noticed():
    class Rounding(torch.nn.Module):
        def forward(self, x):
            return x + (x.round() - x).detach()

    with pytest.warns(backdrive.Notice, match="detach"):
        backdrive.from_torch(Rounding(), torch.rand(1, 4))


@pytest.mark.parametrize("name", ["BertForMaskedLM", "RobertaForSequenceClassification", "BertForTokenClassification"])
def test_text_models_match_transformers(name, tmp_path):
    kind = getattr(transformers, name)
    sizes = {"vocab_size": 20, "hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 12}
    network = kind(kind.config_class(**sizes, num_hidden_layers=2, initializer_range=0.5)).eval()
    network.save_pretrained(tmp_path)
    ids = torch.tensor([[4, 9, 7, 1]])
    inputs = {"input_ids": ids, "attention_mask": (ids != 1).long(), "token_type_ids": ids % 2}
    found = backdrive.load(tmp_path).eval(inputs, device="cpu")["logits"]
    np.testing.assert_allclose(found, network(**inputs).logits.detach(), atol=1e-4)
