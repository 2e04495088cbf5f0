"""Class folders and tables as people keep them, against the labels and rows that they were written from."""

import unicodedata
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from conftest import ASSETS
from PIL import Image
from torchvision.datasets import ImageFolder

import backdrive

NAMES = ["cardigan", "Cardigan, Cardigan Welsh corgi", "tabby, tabby cat", "golden retriever", "café", *"fghij"]
ROWS = [[1.5, 20.0], [2.25, 31.0], [4.0, 27.5], [3.5, 22.0]]


def digits_named(names: list[str] | None, folder: Path, end: str = "\n") -> backdrive.Model:
    if names is None:
        return backdrive.load(ASSETS / "digits.onnx")
    (folder / "classes.txt").write_bytes(end.join(names).encode())
    return backdrive.load(ASSETS / "digits.onnx", classes=folder / "classes.txt")


def pictures(root: Path, *names: str) -> Path:
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (28, 28)).save(root / name)
    return root


def labels_by_folder(model: backdrive.Model, root: Path, labels: Path | None = None) -> dict[str, int]:
    found = model.read_set(root, labels)
    return {Path(file).parent.name: label for file, label in zip(found.files, found.labels.tolist(), strict=True)}


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_a_folder_may_spell_its_class_as_file_systems_do(end: str, tmp_path: Path) -> None:
    want = {"Cardigan": 1, "TABBY": 2, "golden_retriever": 3, unicodedata.normalize("NFD", "café"): 4}
    root = pictures(tmp_path / "set", *(f"{name}/a.png" for name in [*want, "__MACOSX"]))
    assert labels_by_folder(digits_named(NAMES, tmp_path, end), root) == want


def test_wordnet_folders_need_their_list(tmp_path: Path) -> None:
    root = pictures(tmp_path / "set", "n00000007/a.png", "n00000002/a.png")
    with pytest.raises(ValueError, match="WordNet"):
        digits_named(NAMES, tmp_path).read_set(root)
    listed = digits_named([f"n{place:08} {name}" for place, name in enumerate(NAMES)], tmp_path)
    assert labels_by_folder(listed, root) == {"n00000002": 2, "n00000007": 7}


@pytest.mark.parametrize("names", [None, [f"LABEL_{place}" for place in range(10)]])
@pytest.mark.parametrize("folders", [list("abcdefghij"), [f"{number:02}" for number in range(1, 11)]])
def test_unnamed_classes_count_as_torchvision_counts_them(names, folders: list[str], tmp_path: Path) -> None:
    root = pictures(tmp_path / "set", *(f"{name}/a.png" for name in folders))
    assert labels_by_folder(digits_named(names, tmp_path), root) == {name: folders.index(name) for name in folders}


def test_folders_that_count_past_9_need_their_order(tmp_path: Path) -> None:
    network = torch.nn.Sequential(torch.nn.Conv2d(1, 12, 28), torch.nn.Flatten()).eval()
    torch.onnx.export(network, (torch.zeros(1, 1, 28, 28),), tmp_path / "m.onnx")
    folders = [str(number) for number in range(12)]
    root = pictures(tmp_path / "set", *(f"{name}/a.png" for name in folders))
    with pytest.raises(ValueError, match="order open"):
        backdrive.load(tmp_path / "m.onnx").attack(root, eps=0.1, device="cpu")
    for order in (folders, ImageFolder(root).classes):
        model = backdrive.load(tmp_path / "m.onnx", classes=order)
        assert labels_by_folder(model, root) == {name: order.index(name) for name in folders}


def test_a_stray_picture_does_not_become_the_set(classifier: backdrive.Model, tmp_path: Path) -> None:
    with pytest.raises(ValueError, match=r"both pictures \(cover"):
        classifier.read_set(pictures(tmp_path, "3/a.png", "5/b.png", "cover.png"))


def test_the_metadata_of_an_image_folder_tells_namesakes_apart(classifier: backdrive.Model, tmp_path: Path) -> None:
    root = pictures(tmp_path / "set", "day/a.png", "night/a.png")
    (tmp_path / "metadata.csv").write_text("file_name,label\nnight/a.png,4\nday/a.png,9\n")
    assert labels_by_folder(classifier, root, tmp_path / "metadata.csv") == {"day": 9, "night": 4}


@pytest.mark.parametrize(("name", "statistic"), [("Total", "sum"), ("Mean:", "mean"), ("", "sum")])
def test_a_row_of_totals_is_no_sample(name: str, statistic: str, linear: backdrive.Model, tmp_path: Path) -> None:
    frame = pd.DataFrame(ROWS, index=list("abcd"), columns=["feed", "heat"])
    frame.loc[name] = frame.agg(statistic).round(2)
    frame.to_csv(tmp_path / "runs.csv", index=bool(name))
    with pytest.raises((ValueError, OSError), match="line 6 holds the sums or the means"):
        linear.read(tmp_path / "runs.csv")


def test_a_centre_point_is_a_sample(linear: backdrive.Model, tmp_path: Path) -> None:
    rows = [[1, 10], [1, 30], [3, 10], [3, 30], [2, 20]]
    pd.DataFrame(rows, columns=["feed", "heat"]).to_csv(tmp_path / "runs.csv", index=False)
    assert linear.read(tmp_path / "runs.csv")["x"].tolist() == rows


def test_a_sheet_is_read_by_name_with_its_merged_cells(linear: backdrive.Model, tmp_path: Path) -> None:
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the runs"])
    sheet = workbook.create_sheet("March")
    for row in [["feed", "heat"], *ROWS]:
        sheet.append(row)
    sheet.merge_cells("A2:A4")
    workbook.save(tmp_path / "runs.xlsx")
    want = np.array(ROWS)
    want[:3, 0] = want[0, 0]
    assert linear.read(tmp_path / "runs.xlsx#March")["x"].tolist() == want.tolist()


def test_pictures_as_the_result_do_not_shrink_the_radius(classifier: backdrive.Model, tmp_path: Path) -> None:
    root = pictures(tmp_path / "set", "3/a.png")

    def doubts(eps: float) -> list[str]:
        with warnings.catch_warnings(action="ignore"):
            done = classifier.attack(root, eps=eps, method="fgsm", out=f"{tmp_path}/out/", device="cpu")
        return [doubt for doubt in done.report["doubts"] if "8-bit" in doubt]

    for eps, levels in [(0.0039, 0), (0.031, 7)]:
        with pytest.raises(ValueError, match=f"only {levels}/255"):
            doubts(eps)
    assert doubts(0.03) == ["8-bit pictures use only 7/255 of the radius 0.03"]
    assert doubts(8 / 255) == []
