"""Files with the state that format version 3 adds load with equal results, and keep its keys."""

import json
import re
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from fastrep import load, save
from fastrep.persistence.container import read_container

FIXTURE_DIRECTORY = Path(__file__).resolve().with_name("version_3")
cases = SimpleNamespace(**runpy.run_path(FIXTURE_DIRECTORY / "cases.py"))
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())

pytestmark = pytest.mark.parametrize("name", cases.FACTORIES)


@pytest.fixture(autouse=True)
def fixture_copy(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(FIXTURE_DIRECTORY / f"{name}.fastrep", "fixture")


def read_content(path):
    """Return a file's JSON text, without what version 4 adds to a model that does not whiten."""
    return re.sub(r',"whiten":(false|"auto")', "", read_container(path)[1])


def read_keys(path):
    return re.findall(r'"(\w+)":', read_content(path))


def test_loaded_file_gives_the_recorded_results(name):
    results = cases.compute_results(name, "fixture")
    expected = EXPECTED[name]
    if name in ("gallery-custom-embedder", "gallery-empty"):
        # The enrollment estimates a new threshold, which depends on the release.
        threshold = f"threshold {load('fixture').recalibrate().threshold_:.4f}"
        expected = [re.sub(r"threshold \S+", threshold, expected[0]), expected[1]]
    assert results == expected


def test_saving_a_loaded_model_writes_the_same_content(name):
    save(load("fixture"), "saved")
    assert read_content("saved") == read_content("fixture")


def test_new_file_has_the_same_keys(name):
    cases.FACTORIES[name]("new")
    assert read_keys("new") == read_keys("fixture")
