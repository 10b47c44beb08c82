"""The gallery commands on tables and arrays of vectors."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fastrep import load

N_FEATURES = 32
CLASS_CENTERS = np.random.default_rng(0).normal(size=(30, N_FEATURES))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def get_names(rows):
    return [row["name"] for row in rows]


def write_table(path, subjects, labels=None, header=True, seed=1):
    """Write one noisy vector for each entry of `subjects` as CSV, and return the vectors."""
    noise = np.random.default_rng(seed).normal(size=(len(subjects), N_FEATURES))
    vectors = CLASS_CENTERS[subjects] + 0.2 * noise
    column_names = [f"e{index}" for index in range(N_FEATURES)]
    rows = vectors.tolist()
    if labels is not None:
        column_names = ["name", *column_names]
        rows = [[label, *row] for label, row in zip(labels, rows, strict=True)]
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        if header:
            writer.writerow(column_names)
        writer.writerows(rows)
    return vectors


@pytest.mark.parametrize("options", ["", "--method src --set alpha=0.05"])
def test_table_of_embeddings(cli, options):
    subjects = np.repeat(np.arange(20), 3)
    write_table("subjects.csv", subjects, [f"p{n}" for n in subjects])
    cli.run_command(f"enroll g subjects.csv {options}")
    probes = write_table("probes.csv", [4, 25], seed=2)
    rows = cli.run_command("identify g probes.csv")
    assert [(row["row"], row["name"]) for row in rows] == [(1, "p4"), (2, None)]
    np.save("one.npy", probes[1])
    cli.run_command("enroll g one.npy --name late")
    assert get_names(cli.run_command("identify g probes.csv")) == ["p4", "late"]
    Path("new").mkdir()
    Image.linear_gradient("L").save("new/ann.png")
    assert "holds vectors of 32 numbers, not images" in cli.capture_error("identify g new")
    assert "cannot be drawn" in cli.capture_error("explain g new/ann.png -o why.png")
    assert "leave out --name" in cli.capture_error("enroll g subjects.csv --name ann")
    assert "--labels" in cli.capture_error("enroll g probes.csv")
    assert "are for images" in cli.capture_error("enroll h subjects.csv --method lgr")
    np.save("short.npy", probes[:, :9])
    assert "vectors of 9 numbers" in cli.capture_error("identify g short.npy")


def test_columns_are_matched_by_name(cli):
    write_table("subjects.csv", range(20), [f"Ann\u00a0{n}" for n in range(20)])
    cli.run_command("enroll g subjects.csv")
    expected = cli.run_command("identify g subjects.csv")
    table = pd.read_csv("subjects.csv", dtype=str)
    reordered = table[table.columns[::-1]]
    uppercase = table.rename(columns=lambda column_name: column_name.replace("e", "E"))
    for equivalent_table in (reordered, uppercase):
        equivalent_table.to_csv("subjects.csv", index=False)
        assert cli.run_command("identify g subjects.csv") == expected
    reordered.to_csv("subjects.csv", index=False)
    assert cli.run_command("enroll g subjects.csv")[0] == {
        "name": "Ann 0",
        "added": 0,
        "samples": 1,
    }
    reordered.rename(columns={"e3": "e99"}).to_csv("subjects.csv", index=False)
    assert "lacks the gallery's column 'e3'" in cli.capture_error("identify g subjects.csv")


def test_integer_labels_in_a_table_without_a_header(cli):
    write_table("subjects.csv", range(20), range(100, 120), header=False)
    cli.run_command("enroll g subjects.csv")
    write_table("probes.csv", [7, 3], [107, 103], header=False, seed=2)
    assert [(row["label"], row["name"]) for row in cli.run_command("identify g probes.csv")] == [
        ("107", "107"),
        ("103", "103"),
    ]
    assert cli.run_command("forget g 107")[0]["removed"] == 1


def test_single_subject_gallery_requires_impostors_or_a_threshold(cli):
    write_table("subjects.csv", [*range(5)] * 2, list("abcde") * 2)
    write_table("impostors.csv", np.repeat(np.arange(10, 30), 5))
    cli.run_command("enroll g subjects.csv")
    cli.run_command("forget g a b c")
    error = cli.capture_error("forget g d")
    assert "--strangers" in error
    assert "--threshold" in error
    cli.run_command("forget g d --strangers impostors.csv")
    assert get_names(cli.run_command("identify g subjects.csv")) == ([None] * 4 + ["e"]) * 2


def test_header_sample_axis_and_labels_from_a_second_file(cli):
    vectors = write_table("subjects.csv", range(20), header=False)
    Path("names.txt").write_text("".join(f"p{n}\n" for n in range(20)))
    np.save("impostors.npy", CLASS_CENTERS[20:])
    cli.run_command("enroll g subjects.csv --labels names.txt --header 0 --strangers impostors.npy")
    np.savetxt("columns.csv", vectors[[3, 8]].T, delimiter=",")
    assert get_names(cli.run_command("identify g columns.csv --sample-axis -1")) == ["p3", "p8"]


@pytest.mark.parametrize("method", ["src", "crc", "lrc"])
def test_method_parameters_are_fixed_at_gallery_creation(cli, method):
    subjects = np.repeat(np.arange(6), 4)
    write_table("subjects.csv", subjects, subjects)
    write_table("more.csv", subjects + 6, subjects + 6)
    cli.run_command(f"enroll g subjects.csv --method {method}")
    parameters = load("g").estimator_.get_params()
    assert "auto" not in [parameters.get(key) for key in ("alpha", "rule", "max_rank")]
    cli.run_command(f"enroll g more.csv --method {method}")
    assert load("g").estimator_.get_params() == parameters


def test_low_identification_rate_prints_a_warning(cli):
    write_table("noise.csv", range(30), list("abcde") * 6)
    cli.run_command("enroll g noise.csv")
    assert "Warning: the gallery will identify few" in cli.stderr
    assert "its subjects overlap" in cli.stderr
    assert "of 30 held-out samples are nearest to their own subject" in cli.stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--false-accept-rate 1e-9", "an unknown subject may overlap its 3 subject(s)"),
        ("--threshold -0.001", "its fixed threshold is strict"),
    ],
)
def test_warning_tells_a_strict_threshold_from_overlapping_subjects(cli, option, cause):
    subjects = np.repeat(np.arange(3), 4)
    write_table("subjects.csv", subjects, subjects)
    cli.run_command(f"enroll g subjects.csv {option}")
    assert f"will identify few probes, since {cause}: 12 of 12 held-out" in cli.stderr


def test_all_zero_impostors_are_rejected(cli):
    write_table("subjects.csv", range(12), range(12))
    np.save("blank.npy", np.zeros((200, 32)))
    assert "blank" in cli.capture_error("enroll g subjects.csv --strangers blank.npy")


def test_subject_with_many_samples_does_not_dominate(cli):
    subjects = [*range(20), *range(20), *[20] * 100]
    write_table("subjects.csv", subjects, [f"p{n}" for n in subjects])
    write_table("probes.csv", range(21), seed=2)
    cli.run_command("enroll g subjects.csv")
    assert get_names(cli.run_command("identify g probes.csv")) == [f"p{n}" for n in range(21)]


def test_single_probe_as_a_column_or_with_reordered_uppercase_column_names(cli):
    vectors = write_table("subjects.csv", range(20), [f"p{n}" for n in range(20)])
    cli.run_command("enroll g subjects.csv")
    np.savetxt("one.txt", vectors[3])
    pd.DataFrame(vectors[4:5]).add_prefix("E").sort_index(axis=1).to_csv(
        "uppercase.csv", index=False
    )
    assert get_names(cli.run_command("identify g one.txt uppercase.csv")) == ["p3", "p4"]
