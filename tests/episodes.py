"""Few-shot episodes: random training sets of k samples a class."""

import numpy as np


def sample_episode(X, y, k, seed, n_queries=600):
    order = np.random.default_rng(seed).permutation(len(y))
    X = X[order]
    y = np.unique(y, return_inverse=True)[1][order]
    ranks_in_class = (y[:, None] == np.arange(y.max() + 1)).cumsum(axis=0)[np.arange(len(y)), y]
    train = ranks_in_class <= np.broadcast_to(k, y.max() + 1)[y]
    return X[train], y[train], X[~train][:n_queries], y[~train][:n_queries]


def compute_mean_recall(model, episodes):
    scores = []
    for samples, labels, queries, truth in episodes:
        predictions = model.fit(samples, labels).predict(queries)
        scores.append(np.mean([np.mean(predictions[truth == k] == k) for k in np.unique(truth)]))
    return 100 * np.mean(scores)
