"""Time, memory and accuracy of the image features, LGR and OpenSet."""

from copy import copy
from functools import cache
from math import ceil

import numpy as np
from scipy.ndimage import rotate
from sklearn.base import clone

from fastrep import LGR, GenericSet, LBPHistograms, OpenSet, lbp, load_dataset
from fastrep.datasets import resize_pictures
from fastrep.evaluation import corrupt
from fastrep.recognition import vector_classifier

from .data import get_data_directory

N_FACES = 400
# The subject of each face, and the index of the face among that subject's ten.
SUBJECTS, SAMPLE_INDICES = np.divmod(np.arange(N_FACES), 10)


@cache
def load_faces(size=(80, 80)):
    """Return the 400 images of ORL, or as many smooth synthetic ones."""
    directory = get_data_directory()
    if directory:
        return load_dataset(directory / "orl", size=size).data
    rng = np.random.default_rng(0)
    subject_means = rng.normal(128, 25, (40, 16, 16))
    low_resolution = subject_means[SUBJECTS] + rng.normal(0, 20, (N_FACES, 16, 16))
    return resize_pictures(low_resolution.clip(0, 255).astype(np.uint8), size)


def make_gallery(n_images):
    """Return `n_images` distinct images and their labels, with five images for each label."""
    shifts = range(ceil(n_images / N_FACES))
    images = np.concatenate([np.roll(load_faces(), shift, axis=1) for shift in shifts])
    return images[:n_images], np.arange(n_images) // 5


def make_generic_set():
    """Return a generic set with 240 variations."""
    rows = np.flatnonzero((SUBJECTS >= 10) & (SAMPLE_INDICES < 9))
    return GenericSet(load_faces()[rows], SUBJECTS[rows])


class LocalBinaryPatterns:
    params = ((8, 16, 24),)
    param_names = ("points",)

    def setup(self, points):
        self.images = load_faces((112, 92))
        LBPHistograms(points=points).transform(self.images[:1])  # Loads the kernels.

    def time_lbp(self, points):
        lbp(self.images, points, radius=points // 8, n_jobs=1)

    def time_histograms(self, points):
        LBPHistograms(points=points, radius=points // 8, n_jobs=1).transform(self.images)


class SingleSamplePerSubject:
    def setup(self):
        faces = load_faces()
        is_enrolled = SUBJECTS < 30
        is_query = is_enrolled & (SAMPLE_INDICES > 0)
        self.samples = faces[is_enrolled & (SAMPLE_INDICES == 0)]
        self.labels = np.arange(30)
        self.queries = faces[is_query]
        self.query_labels = SUBJECTS[is_query]
        generic_set = GenericSet(faces[~is_enrolled], SUBJECTS[~is_enrolled])
        self.model = LGR(generic=generic_set).fit(self.samples, self.labels)

    def time_fit(self):
        clone(self.model).fit(self.samples, self.labels)

    def time_predict(self):
        self.model.predict(self.queries)

    def time_one_query(self):
        self.model.predict(self.queries[:1])

    def track_accuracy(self):
        return self.model.score(self.queries, self.query_labels)

    def track_accuracy_with_haze(self):
        return self.model.score(self.queries // 2 + 80, self.query_labels)

    def track_accuracy_with_tilt(self):
        tilted = rotate(self.queries, 15, (1, 2), reshape=False, mode="nearest")
        return self.model.score(tilted, self.query_labels)

    def track_accuracy_with_block_occlusion(self):
        return self.model.score(corrupt(self.queries, "block"), self.query_labels)


class LargeGallery:
    """More atoms than features."""

    def setup(self):
        self.model = LGR().fit(*make_gallery(1000))

    def time_predict(self):
        self.model.predict(load_faces())

    def time_one_query(self):
        self.model.predict(load_faces()[:1])

    def time_add_one(self):
        copy(self.model).partial_fit(load_faces()[:1, ::-1], [0])

    def peakmem_predict(self):
        self.model.predict(load_faces())


class Embeddings:
    """10,000 embeddings of 4000 subjects."""

    def setup(self):
        rng = np.random.default_rng(0)
        self.subjects = rng.integers(0, 4000, 10_000)
        subject_means = rng.normal(size=(4000, 128))
        self.embeddings = subject_means[self.subjects] + rng.normal(0, 0.6, (10_000, 128))
        self.model = OpenSet(vector_classifier(128))
        self.time_fit()

    def time_fit(self):
        self.model.fit(self.embeddings, self.subjects)

    def time_add_one(self):
        copy(self.model).partial_fit(-self.embeddings[:1], [4000])

    def time_review(self):
        self.model.review()


class OpenSetIdentification:
    """25 enrolled subjects with five images each. The other 15 subjects are impostors."""

    def setup(self):
        self.is_enrolled = (SUBJECTS < 25) & (SAMPLE_INDICES < 5)
        self.model = OpenSet(LGR(), false_accept_rate=0.05)
        self.time_fit()

    def time_fit(self):
        self.model.fit(load_faces()[self.is_enrolled], SUBJECTS[self.is_enrolled])

    def track_false_accept_rate(self):
        return self.model.accepts(load_faces()[SUBJECTS >= 25]).mean()

    def track_identification_rate(self):
        is_mated_probe = (SUBJECTS < 25) & ~self.is_enrolled
        return self.model.score(load_faces()[is_mated_probe], SUBJECTS[is_mated_probe])
