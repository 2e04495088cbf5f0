import keras
import numpy as np
import pytest
import tensorflow as tf

import backdrive


@pytest.fixture(scope="module")
def network():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential(
        [
            keras.Input((5, 2), name="series"),
            layers.Normalization(mean=[1.0, -2.0], variance=[4.0, 0.25]),
            layers.GRU(3, return_sequences=True),
            layers.LSTM(3),
            layers.Dense(2, name="scores"),
        ]
    )


def tensorflow_gradient(function, x):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum(function(x))
    return tape.gradient(total, x).numpy()


def test_a_file_keeps_its_names_and_its_statistics(network, tmp_path):
    x = np.random.default_rng(0).normal(size=(4, 5, 2)).astype("f")
    network.save(tmp_path / "network.keras")
    model = backdrive.from_keras(tmp_path / "network.keras")
    assert [tensor.name for tensor in model.inputs + model.outputs] == ["series", "scores"]
    np.testing.assert_allclose(model.grad("sum(scores)", x)["series"], tensorflow_gradient(network, x), atol=1e-5)


def test_a_model_with_two_named_inputs():
    b, a = keras.Input((1,), name="b"), keras.Input((1,), name="a")
    network = keras.Model({"b": b, "a": a}, keras.layers.Subtract(name="gap")([a, b]))
    assert backdrive.from_keras(network).eval({"a": [[5]], "b": [[3]]})["gap"] == 2


def test_a_frozen_graph_needs_no_names(tmp_path):
    function = tf.function(lambda x: tf.tanh(3 * x)).get_concrete_function(tf.TensorSpec([None, 2], name="x"))
    (tmp_path / "frozen.pb").write_bytes(function.graph.as_graph_def().SerializeToString())
    model = backdrive.from_keras(tmp_path / "frozen.pb")
    np.testing.assert_allclose(model.grad("sum('Identity:0')", [[0.0, 0.0]])["x:0"], [[3, 3]])


def test_a_saved_model_is_compared_and_an_export_that_differs_raises(tmp_path):
    class Fickle(keras.layers.Layer):
        """Computes one thing when it is called, and another when it is traced."""

        def call(self, x):
            return 2 * x if tf.executing_eagerly() else 3 * x

    network = keras.Sequential([keras.Input((2,), name="x"), Fickle(name="y")])
    with pytest.raises(ValueError, match="export differs from the original: `y` holds"):
        backdrive.from_keras(network)

    module = tf.Module()
    module.triple = tf.function(lambda x: {"y": 3 * x}, input_signature=[tf.TensorSpec([None, 2], name="x")])
    tf.saved_model.save(module, tmp_path, signatures=module.triple)
    np.testing.assert_array_equal(backdrive.from_keras(tmp_path).eval([[1, 2]])["y"], [[3, 6]])
