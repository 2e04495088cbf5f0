"""One photo, one table and one class folder give Python the numbers and the report that they give the command.

`tests/suite/cli/parity.rs` holds Rust to the command in the same way.
"""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from numpy.typing import NDArray
from PIL import Image

import backdrive
from backdrive import Model

ROOT = Path(__file__).parents[2]
COMMAND = os.environ.get("BACKDRIVE_COMMAND", str(ROOT / "target/release/backdrive"))
DIGITS = ROOT / "assets/digits.onnx"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)


def command(task: str, flags: str) -> dict[str, Any]:
    """Runs the command, and gives its report without the time."""
    subprocess.run([COMMAND, task, DIGITS, *flags.split(), "--device=cpu", "--report=r.json"], check=True)
    return timeless(json.loads(Path("r.json").read_text()))


def timeless(report: dict[str, Any]) -> dict[str, Any]:
    assert report["seconds"] > 0
    return {**report, "seconds": None}


def picture(digit: NDArray[np.float64]) -> Image.Image:
    return Image.fromarray(np.uint8(np.round(255 * digit[..., 0])))


def test_a_cropped_photo(digits: NDArray[np.float64]) -> None:
    picture(digits[7]).resize((60, 45)).convert("RGB").save("photo.png")
    report = command("eval", "--input photo.png --crop=0.8 --out y.npy")
    model = backdrive.load(DIGITS, crop=0.8)
    with pytest.warns(backdrive.Notice, match="cropped and resized from 60.45 to 28.28"):
        outputs = model.eval("photo.png", device="cpu", report="own.json")
    with pytest.warns(backdrive.Notice, match="cropped"):
        inputs = model.read({"image": Path("photo.png")})
    assert_array_equal(inputs["image"], model.frame(Image.open("photo.png")))
    assert_array_equal(outputs["probabilities"], np.load("y.npy"), strict=True)
    assert timeless(json.loads(Path("own.json").read_text())) == report


@pytest.mark.filterwarnings("ignore:.*the columns go into")
@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx"])
def test_a_table(classifier: Model, digits: NDArray[np.float64], name: str) -> None:
    frame = pd.DataFrame(digits[2:4].reshape(2, -1)).add_prefix("pixel ")
    frame.to_csv(name) if name.endswith("csv") else frame.to_excel(name)
    assert_array_equal(np.float32(classifier.read(name)["image"]), np.float32(digits[2:4]))
    goal = "cross_entropy(probabilities,5)"
    report = command("optimize", f"--input {name} --minimize {goal} --steps 3 --bounds image=0: --out x.npy")
    done = classifier.optimize(name, minimize=goal, steps=3, bounds={"image": (0, None)}, device="cpu", plot="loss.svg")
    assert_array_equal(done.inputs["image"], np.load("x.npy"), strict=True)
    assert timeless(done.report) == report
    assert goal in Path("loss.svg").read_text()


def test_a_class_folder(classifier: Model, digits: NDArray[np.float64]) -> None:
    # The second picture lies in the wrong folder, so the labels cannot be the model's own answers.
    for label, digit in [(1, 1), (4, 8), (7, 7)]:
        Path(f"set/{label}").mkdir(parents=True)
        picture(digits[digit]).save(f"set/{label}/a.png")
    found = classifier.read_set("set")
    assert_array_equal(found.labels, [1, 4, 7])
    Path("labels.txt").write_text("1 8 7")
    assert classifier.attack("set", "labels.txt", eps=0, steps=1, method="fgsm", device="cpu").clean_correct == 3
    assert found.files[1] == Path("set/4/a.png")

    report = command(
        "attack", "--input set --norm linf --eps 0.02,0.3 --method pgd --steps 5 --out theirs/ --sheet a.png"
    )
    done = classifier.attack("set", eps=[0.02, 0.3], method="pgd", steps=5, device="cpu", out="ours/", sheet="b.png")
    assert done.clean_correct == 2
    assert timeless(done.report) == report
    assert_array_equal(done.adversarial["image"], classifier.read("theirs")["image"])
    assert_array_equal(done.adversarial["image"], classifier.read("ours")["image"])
    assert Path("a.png").read_bytes() == Path("b.png").read_bytes()


def test_an_explanation_is_painted_as_the_command_paints_it(classifier: Model, digits: NDArray[np.float64]) -> None:
    classifier.write("seven.png", digits[7])
    report = command("explain", "--input seven.png --method integrated-gradients --steps 8 --baseline 0.1 --out a.png")
    done = classifier.explain(
        Path("seven.png"), "integrated-gradients", steps=8, baseline=0.1, device="cpu", out="b.png"
    )
    assert timeless(done.report) == report
    assert Path("a.png").read_bytes() == Path("b.png").read_bytes()


def test_a_stopped_job_leaves_an_earlier_result(linear: Model) -> None:
    def stop(_: backdrive.Progress) -> None:
        raise StopIteration

    np.save("x.npy", [5.0])
    with pytest.warns(backdrive.Notice, match="left as it was"):
        linear.optimize([[0, 0]], minimize="sum(z)", steps=10**7, progress=stop, device="cpu", out="x.npy")
    assert np.load("x.npy").tolist() == [5]


def test_costs_and_profiles(linear: Model) -> None:
    x = np.ones((100, 2), np.float32)
    forward = linear.cost(x, device="cpu")
    assert forward.flops == 2 * 100 * 2 * 2
    assert linear.cost(x, minimize="sum(z ^ 2)", device="cpu").flops > 2 * forward.flops
    assert sum(kernel.flops for kernel in linear.profile(x, device="cpu")) == forward.flops
