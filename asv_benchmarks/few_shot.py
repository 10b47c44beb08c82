"""Mean recall and log loss on few-shot episodes. Run `python -m asv_benchmarks.few_shot`."""

import sys

import numpy as np
from sklearn.metrics import log_loss

from fastrep import load_dataset
from fastrep.evaluation import make_method

from .benchmarks.data import Array, get_data_directory

METHODS = ("src", "crc", "lrc", "shrinkage_lda", "plsda", "logreg", "centroid", "svm", "nn")
PROBABILISTIC_METHODS = ("src", "logreg")
MAX_QUERIES = 600
# Each data set's file name, image size, training samples a class, and number of episodes.
DATASETS = {
    "ArrowHead": ("signals/arrowhead.npz", None, 5, 10),
    "Beef": ("signals/beef.npz", None, 5, 10),
    "CBF": ("signals/cbf.npz", None, 5, 10),
    "Coffee, infrared": ("signals/coffee_ftir.npz", None, 5, 10),
    "OSULeaf": ("signals/osuleaf.npz", None, 5, 10),
    "ORL": ("orl_56x46.mat", None, 3, 2),
    "Georgia Tech": ("georgia_tech", (40, 30), 5, 2),
    "Extended Yale B": ("yaleb_32x32.mat", None, 10, 2),
    "USPS": ("usps.npz", None, 20, 2),
    "Isolet": ("isolet.npz", None, 5, 2),
    "Indian Pines": ("indian_pines.npz", None, 15, 2),
}


def score_episode(method: str, X: Array, y: Array, class_size: int, seed: int) -> list[float]:
    """Return the mean recall in per cent and the log loss, for one shuffle of the rows."""
    rows = np.random.default_rng(seed).permutation(len(y))
    training_rows = np.concatenate([rows[y[rows] == label][:class_size] for label in np.unique(y)])
    query_rows = rows[~np.isin(rows, training_rows)][:MAX_QUERIES]
    model = make_method(method).fit(X[training_rows], y[training_rows])
    queries = X[query_rows]
    truth = y[query_rows]
    is_correct = model.predict(queries) == truth
    recall = 100 * np.mean([is_correct[truth == label].mean() for label in np.unique(truth)])
    if method not in PROBABILISTIC_METHODS:
        return [recall, np.nan]
    return [recall, log_loss(truth, model.predict_proba(queries), labels=model.classes_)]


def main() -> None:
    directory = get_data_directory()
    if directory is None:
        sys.exit("Set FASTREP_DATA to the directory of the real data sets.")
    print("| Samples a class |", " | ".join(METHODS), "| Log loss |")
    print("|---|" + "--:|" * (len(METHODS) + 1))
    for name, (file_name, size, class_size, n_episodes) in DATASETS.items():
        dataset = load_dataset(directory / file_name, size=size)
        X = dataset.data.reshape(len(dataset.data), -1)
        scores = [
            [score_episode(method, X, dataset.target, class_size, seed) for method in METHODS]
            for seed in range(n_episodes)
        ]
        recalls, losses = np.mean(scores, axis=0).T
        cells = [f"{recall:.1f}" for recall in recalls]
        cells.append(", ".join(f"{loss:.2f}" for loss in losses[~np.isnan(losses)]))
        print(f"| {name}, {class_size} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
