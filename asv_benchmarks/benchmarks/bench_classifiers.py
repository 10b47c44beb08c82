"""Time, memory and accuracy of the classifiers."""

import numpy as np
from sklearn.base import clone

from fastrep import classifiers
from fastrep.evaluation import make_method, method_names

from .data import UINT8_DATASETS, generate_documents, generate_samples, make_split, make_uint8_split

# fastrep's own classifiers, without the baselines from scikit-learn.
NATIVE_METHODS = [name for name in method_names() if name in map(str.lower, classifiers.__all__)]


class AllMethods:
    params = (NATIVE_METHODS,)
    param_names = ("method",)

    def setup(self, method: str) -> None:
        samples, self.labels, queries, self.query_labels = make_split("ORL", 200)
        self.samples = samples[:, ::2, ::2].copy()
        self.queries = queries[:, ::2, ::2].copy()
        self.model = make_method(method).fit(self.samples, self.labels)

    def time_fit(self, method: str) -> None:
        clone(self.model).fit(self.samples, self.labels)

    def time_predict(self, method: str) -> None:
        self.model.predict(self.queries)

    def track_accuracy(self, method: str) -> float:
        return self.model.score(self.queries, self.query_labels)


class BaseMethods:
    params = (("src", "crc", "lrc"), ("Yale B", "Indian Pines"))
    param_names = ("method", "data")

    def setup(self, method: str, dataset_name: str) -> None:
        self.split = make_split(dataset_name, 5000)
        self.model = make_method(method).fit(self.split.samples, self.split.labels)

    def time_predict(self, method: str, dataset_name: str) -> None:
        self.model.predict(self.split.queries)

    def time_one_query(self, method: str, dataset_name: str) -> None:
        self.model.predict(self.split.queries[:1])

    def peakmem_predict(self, method: str, dataset_name: str) -> None:
        self.model.predict(self.split.queries)


class FewShot:
    params = (("src", "crc", "lrc"),)
    param_names = ("method",)

    def setup(self, method: str) -> None:
        self.samples, self.labels = generate_samples(50, 10, 500)
        self.model = make_method(method, whiten=True).fit(self.samples, self.labels)
        self.queries = self.samples.repeat(40, axis=0)

    def time_fit_and_calibrate(self, method: str) -> None:
        make_method(method).fit(self.samples, self.labels).predict_proba(self.samples)

    def time_whitened_predict(self, method: str) -> None:
        self.model.predict(self.queries)


class IntegerSamples:
    params = (("src", "crc", "lrc"), UINT8_DATASETS)
    param_names = ("method", "data")

    def setup(self, method: str, dataset_name: str) -> None:
        self.split = make_uint8_split(dataset_name, 3000)
        parameters = {"src": {}, "crc": {"rule": "residual"}, "lrc": {"max_rank": None}}[method]
        self.model = make_method(method, alpha=0.01, **parameters)
        self.model.fit(self.split.samples, self.split.labels)

    def time_predict(self, method: str, dataset_name: str) -> None:
        self.model.predict(self.split.queries)


class SparseSamples:
    params = (("src", "crc", "lrc"),)
    param_names = ("method",)

    def setup(self, method: str) -> None:
        self.samples, self.labels = generate_documents(1200)

    def time_fit_and_predict(self, method: str) -> None:
        model = make_method(method, alpha=0.01).fit(self.samples[:1000], self.labels[:1000])
        model.predict(self.samples[1000:])

    def peakmem_fit_and_predict(self, method: str) -> None:
        self.time_fit_and_predict(method)


class LargeDictionary:
    params = (("src", "crc"),)
    param_names = ("method",)

    def setup(self, method: str) -> None:
        self.samples, self.labels = generate_samples(100_000, 20_000, 256, offset=0)
        noise = np.random.default_rng(1).normal(size=(50, 256))
        self.queries = self.samples[::2000] + 0.5 * noise

    def time_fit_and_predict(self, method: str) -> None:
        make_method(method).fit(self.samples, self.labels).predict(self.queries)

    def peakmem_fit_and_predict(self, method: str) -> None:
        self.time_fit_and_predict(method)
