"""Print the false accept and identification rates of random galleries of vectors.

Usage: FASTREP_DATA=DIRECTORY python asv_benchmarks/open_set_rates.py
"""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from fastrep import OpenSet, load_dataset
from fastrep.exceptions import LookAlikeWarning
from fastrep.recognition import vector_classifier

FALSE_ACCEPT_RATES = (0.001, 0.01, 0.05, 0.1)
N_SEEDS = 30
MAX_PROBES_PER_CLASS = 30
# The data set, the number of enrolled classes, and the number of enrolled samples per class.
GALLERIES = [
    ("embeddings/dlib_georgia_tech.npz", 5, 3),
    ("spectra/milk.csv", 5, 5),
    ("usps.npz", 5, 20),
    ("spectra/coffee.csv", 3, 5),
    ("indian_pines.npz", 8, 15),
    ("signals/beef.npz", 3, 5),
    ("spectra/milk.csv", 2, 5),
    ("spectra/milk.csv", 5, 1),
    ("digits", 8, 20),
    ("signals/osuleaf.npz", 4, 5),
    ("signals/arrowhead.npz", 2, 5),
    ("signals/cbf.npz", 2, 5),
    ("signals/coffee_ftir.npz", 2, 5),
    ("isolet.npz", 10, 5),
    ("isolet.npz", 3, 5),
]


def load_vectors(name):
    if name == "digits":
        return load_digits(return_X_y=True)
    dataset = load_dataset(Path(os.environ["FASTREP_DATA"], name))
    return dataset.data.reshape(len(dataset.target), -1), dataset.target


def measure_rates(X, y, n_classes, n_per_class, seed):
    """Return one gallery's false accept and identification rate, for each requested rate."""
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.unique(y))[:n_classes]
    rows = rng.permutation(len(y))
    labels = y[rows]
    probe_indices = pd.Series(labels).groupby(labels).cumcount().to_numpy() - n_per_class
    is_known = np.isin(labels, classes)
    is_probe = (probe_indices >= 0) & (probe_indices < MAX_PROBES_PER_CLASS)
    enrolled_rows = rows[is_known & (probe_indices < 0)]
    mated_rows = rows[is_probe & is_known]
    impostor_rows = rows[is_probe & ~is_known]
    rates = []
    for rate in FALSE_ACCEPT_RATES:
        model = OpenSet(vector_classifier(X.shape[1]), false_accept_rate=rate)
        model.fit(X[enrolled_rows], y[enrolled_rows])
        false_accept_rate = model.accepts(X[impostor_rows]).mean()
        rates.append((false_accept_rate, model.score(X[mated_rows], y[mated_rows])))
    return rates


def main():
    warnings.simplefilter("ignore", LookAlikeWarning)
    print("Accepted / identified, in per cent, at the rates", *FALSE_ACCEPT_RATES)
    for name, n_classes, n_per_class in GALLERIES:
        X, y = load_vectors(name)
        rates = [measure_rates(X, y, n_classes, n_per_class, seed) for seed in range(N_SEEDS)]
        cells = [f"{accepted:.1f} / {named:.0f}" for accepted, named in 100 * np.mean(rates, 0)]
        print(f"{name}, {n_classes} x {n_per_class}", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
