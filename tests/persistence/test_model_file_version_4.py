"""Classifiers whose defaults differ between versions 3 and 4 load with their recorded results."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from fastrep import load, save
from fastrep.persistence.container import read_container

TEST_DIRECTORY = Path(__file__).resolve().parent
FIXTURE_DIRECTORIES = {3: TEST_DIRECTORY / "version_3/classifiers", 4: TEST_DIRECTORY / "version_4"}
cases = SimpleNamespace(**runpy.run_path(FIXTURE_DIRECTORIES[4] / "cases.py"))


@pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for version in FIXTURE_DIRECTORIES for name in cases.make_models(version)],
)
def test_loaded_model_gives_the_recorded_results(version, name, tmp_path):
    path = FIXTURE_DIRECTORIES[version] / f"{name}.fastrep"
    assert read_container(path)[0] == version
    expected = json.loads(path.with_name("expected.json").read_text())[name]
    _, make_samples = cases.make_models(version)[name]
    save(load(path), tmp_path / "saved")
    for model in (load(path), load(tmp_path / "saved")):
        results = cases.compute_results(model, make_samples)
        assert results == pytest.approx(expected, rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("name", cases.make_models(4))
def test_saving_a_loaded_model_writes_the_same_content(name, tmp_path):
    path = FIXTURE_DIRECTORIES[4] / f"{name}.fastrep"
    save(load(path), tmp_path / "saved")
    assert read_container(tmp_path / "saved")[:2] == read_container(path)[:2]


@pytest.mark.parametrize(("version", "expected"), [(3, False), (4, True)])
def test_a_model_of_version_3_does_not_start_to_whiten(version, expected):
    model = load(FIXTURE_DIRECTORIES[version] / "SRC.fastrep")
    assert model.whiten_ is expected
    assert model.forget(0).whiten_ is expected
