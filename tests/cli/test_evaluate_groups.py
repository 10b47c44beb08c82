from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fastrep import evaluate

BATCHES = np.tile(np.arange(12), 3) * 50
Y = np.array(["ash", "oak", "elm"])[BATCHES % 3]
X = np.random.default_rng(0).normal(size=(36, 4)).round(3)
FEATURE_NAMES = ["height", "width", "mass", "density"]
COMMAND = "evaluate --methods logreg --train 4 --metric log_loss"


@pytest.fixture(autouse=True)
def data_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(X, columns=FEATURE_NAMES).assign(label=Y)
    table.to_csv("plain.csv", index=False)
    table.assign(tree=BATCHES).to_csv("numbers.csv", index=False)
    table.assign(tree=BATCHES).to_csv("headless.csv", index=False, header=False)
    table.assign(tree=[f"t{batch}" for batch in BATCHES]).to_csv("text.csv", index=False)
    pd.DataFrame({"tree": BATCHES}).to_csv("groups.csv", index=False)
    np.savez("arrays.npz", X=X, y=Y, tree=BATCHES)


@pytest.mark.parametrize(
    "arguments",
    [
        "numbers.csv --groups tree",
        "text.csv --groups tree",
        "headless.csv --labels 5 --groups 6",
        "arrays.npz --groups tree",
        "plain.csv --groups groups.csv",
    ],
)
def test_groups_divide_the_split_and_are_not_a_feature(cli, arguments):
    (record,) = cli.run_command(f"{COMMAND} {arguments}")
    (expected,) = evaluate("logreg", X, Y, groups=BATCHES, train=4, log_loss=True)
    assert record["settings"]["shape"] == "36x4"
    assert record["queries"] == 18
    assert record["log_loss"] == pytest.approx(expected["log_loss"])
    assert cli.stderr == ""


def test_groups_of_images_are_matched_by_file_name(cli):
    rows = []
    for index, (label, batch) in enumerate(zip(Y, BATCHES, strict=True)):
        path = Path("images", label, f"{index}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.full((4, 4), batch // 5, np.uint8)).save(path)
        rows.append({"file": path.name, "tree": batch})
    pd.DataFrame(rows).to_csv("trees.csv", index=False)
    (record,) = cli.run_command("evaluate images --methods nn --train 3 --groups trees.csv")
    assert record["queries"] == 27
    # Each query is nearest to the brightest training image, which is of one class.
    assert record["accuracy"] == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plain.csv --groups tree", "no column or file 'tree'"),
        ("plain.csv --groups label", "equals the labels"),
        ("text.csv --groups tree --test text.csv", "has a test set"),
    ],
)
def test_invalid_groups_give_one_error(cli, arguments, message):
    error = cli.capture_error(f"{COMMAND} {arguments}")
    assert "--groups" in error
    assert message in error
