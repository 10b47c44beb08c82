"""The models whose saved state differs between format versions 3 and 4, from synthetic data.

Running this file with an output directory wrote the fixtures of the installed release's version,
and their `expected.json`: here, and in `version_3/classifiers`. Do not run it again.
"""

import json
import sys
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastrep import CRC, LGR, LRC, SRC, OpenSet, save
from fastrep.classifiers import ESRC, RRC
from fastrep.persistence.container import FORMAT_VERSION

LABELS = np.arange(20) % 4
PROBE_INDICES = np.arange(20, 24)


def make_vectors(indices):
    """Return four close classes under a strong variation that all share."""
    features = np.arange(1, 13)
    indices = indices[:, None]
    variation = np.sin(7 * indices) * np.cos(features) + 0.01 * np.sin(indices**2 * features)
    return 2 + 0.05 * np.sin((indices % 4 + 2) * features**2) + variation


def make_images(indices):
    rows, columns = np.mgrid[:24, :20]
    indices = indices[:, None, None]
    pattern = np.sin(rows / (1.5 + indices % 4)) * np.cos((columns + indices % 3) / 2)
    return (128 + 90 * pattern + 20 * np.sin(rows * columns * (indices + 1))).astype(np.uint8)


def make_models(version):
    """Return each unfitted model, with the function that makes its samples."""
    small_lgr = {"size": (24, 20), "grid": (2, 2), "patch": (1, 1), "step": (1, 1)}
    models = {
        "SRC": (SRC(), make_vectors),
        "LRC": (LRC(), make_vectors),
        "SRC-occlusion": (SRC(occlusion=True), make_vectors),
        "ESRC": (ESRC(), make_vectors),
        "RRC": (RRC(), lambda indices: (make_vectors(indices) - 1.5).clip(min=0)),
        "LGR-pixels": (LGR(features="pixels", **small_lgr | {"size": (8, 6)}), make_images),
    }
    if version >= 4:
        pipeline = make_pipeline(StandardScaler(), PCA(4), CRC(whiten=True))
        models["Pipeline"] = (pipeline, make_vectors)
        models["OpenSet-LGR"] = (OpenSet(LGR(**small_lgr)), make_images)
    return models


def compute_results(model, make_samples):
    probes = make_samples(PROBE_INDICES)
    compute_scores = getattr(model, "residuals", None) or model.decision_function
    return [*compute_scores(probes).ravel().tolist(), getattr(model, "threshold_", 0)]


if __name__ == "__main__":
    output_directory = Path(sys.argv[1])
    lines = []
    for name, (model, make_samples) in make_models(FORMAT_VERSION).items():
        save(model.fit(make_samples(np.arange(20)), LABELS), output_directory / f"{name}.fastrep")
        results = [float(f"{value:.8g}") for value in compute_results(model, make_samples)]
        lines.append(f" {json.dumps(name)}: {json.dumps(results)}")
    (output_directory / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
