from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpy.typing import NDArray

from backdrive import Model, Notice, Tally

LAYER = "sequential_1/conv2d_7/Relu:0"

# On the linear model class 0 leads by 3 * x1 - 2 * x0, so these samples fall at radii of 0.1 and 0.2.
SAMPLES = [[0.5, 0.5], [0.4, 0.6]]


def test_an_attack_finds_the_radius_at_which_each_sample_falls(linear: Model) -> None:
    found = linear.attack(SAMPLES, [0.0, 0.0], eps=[0.0625, 0.125, 0.25])
    assert found.clean_correct == 2
    assert found.results == [Tally(0.0625, 2, None), Tally(0.125, 1, None), Tally(0.25, 0, None)]
    assert_array_equal(found.attacked, [[0, 1, 1], [0, 0, 1]])
    assert np.abs(found.adversarial["x"] - SAMPLES).max() <= 0.25 + 1e-6
    assert_array_equal(linear.eval(found.adversarial)["z"].argmax(axis=1), [1, 1])


def test_fgsm_takes_one_step_within_the_bounds(linear: Model) -> None:
    found = linear.attack(SAMPLES, eps=0.25, method="fgsm", target=1, input_bounds={"x": (0, [0.7, 1])})
    assert_allclose(found.adversarial["x"], [[0.7, 0.25], [0.65, 0.35]], atol=1e-6)
    assert found.results == [Tally(0.25, 0, 2)]


@pytest.mark.parametrize("labels", [[0, 0.5], [0, -1], [0, np.nan], [0, 2], [0], [[1, 0], [1, 0]]])
def test_labels_that_are_no_classes_are_refused(linear: Model, labels: list[float]) -> None:
    with pytest.raises(ValueError, match="label"):
        linear.attack(SAMPLES, labels, eps=0.1)


def test_a_notice_is_a_warning_at_the_callers_line(linear: Model) -> None:
    attacker = linear.compile_attack(SAMPLES, eps=0.1, bounds=(-np.inf, np.inf))
    with pytest.warns(Notice, match="not finite") as notices:
        found = attacker.run([[3e38, 3e38]])
    assert notices[0].filename == __file__
    assert (found.clean[0], found.retired[0]) == (-1, True)


@pytest.mark.parametrize(("threshold", "violated"), [(2.9, True), (3.5, False)])
def test_falsify_finds_a_counterexample_where_there_is_one(
    linear: Model, tmp_path: Path, threshold: float, violated: bool
) -> None:
    lines = [f"(declare-const {name} Real)" for name in ("X_0", "X_1", "Y_0", "Y_1")]
    lines += [f"(assert (>= {name} 0)) (assert (<= {name} 1))" for name in ("X_0", "X_1")]
    path = tmp_path / "box.vnnlib"
    path.write_text("\n".join([*lines, f"(assert (>= Y_0 {threshold}))"]))
    answer = linear.falsify(path, timeout=30 if violated else 0.2)
    assert answer.violated == violated
    assert answer.text.startswith("sat" if violated else "unknown")
    assert answer.outputs[0] == pytest.approx(answer.inputs @ [1, 2])


def test_attributions_of_a_linear_map(linear: Model) -> None:
    assert_allclose(linear.explain([[2, 5]], "saliency", target=1).attributions["x"], [[3, 1]])
    done = linear.explain([[2, 5]], "integrated-gradients", baselines={"x": 1})
    assert done.classes == [0]
    assert_allclose(done.attributions["x"], [[1, 8]], rtol=1e-5)
    assert_allclose([done.logits, done.baseline_logits], [[12], [3]])


def test_a_dream_excites_its_channel(classifier: Model) -> None:
    done = classifier.dream(LAYER, channels=[0, 1], size=32, steps=30)
    assert [picture.shape[:2] for picture in done.pictures] == [(32, 32)] * 2
    assert done.losses[-1] < done.losses[0]


def test_style_lowers_its_loss(classifier: Model, digits: NDArray[np.float64]) -> None:
    done = classifier.style(digits[7], digits[8], size=28, steps=10, style_layers=LAYER, content_layers=[LAYER])
    assert done.picture.shape[:2] == (28, 28)
    assert done.style_layers == done.content_layers == [LAYER]
    assert done.losses[-1] < done.losses[0]
