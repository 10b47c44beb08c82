"""The synthetic data, models and galleries of the version-2 fixtures, and the results to record.

The fixtures depend on these definitions, so the data and the parameters must not change. Only
documented names are used.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.sparse import csr_array, issparse
from sklearn.pipeline import Pipeline, make_pipeline

import fastrep
from fastrep import CRC, LGR, LRC, SRC, Gallery, GenericSet, OpenSet, classifiers, coding

FIXTURE_DIRECTORY = Path(__file__).resolve().parent
PHOTOGRAPH_DIRECTORY = FIXTURE_DIRECTORY / "photographs"
COLUMN_NAMES = [f"band-{index}" for index in range(16)]
SUBJECTS, GENERIC_SUBJECTS, IMPOSTORS = [0, 1, 2], [3, 4], range(10, 22)
PROBE_SUBJECTS, PROBE_SESSION = [0, 1, 2, 7], 99
CLASSIFIER_NAMES = [
    *("BDLRR", "CFKNNC", "CRC", "DSRM", "ESRC", "GlobalLocalRC", "GroupedSRC", "INNC"),
    *("KernelCRC", "LRC", "MetaFace", "NRC", "NRS", "ProCRC", "RRC", "SRC", "SVMDAG", "TPTSR"),
    *("VirtualFaceRC", "WASCRC", "WSRC"),
]
TUNED_ATTRIBUTES = ["offset_", "alpha_", "rule_", "max_rank_", "rho_"]
SMALL_LGR = {"size": (24, 20), "grid": (4, 2), "patch": (2, 2), "step": (2, 2), "shift": 2}


def draw_normal(seed, shape):
    """Draw from RandomState, whose stream is the same in every NumPy release."""
    return np.random.RandomState(seed).standard_normal(shape)


def make_vector(subject, session):
    """Return 16 features. The means of SUBJECTS surround the origin."""
    mean = draw_normal(subject, 16)
    if subject in SUBJECTS:
        mean -= draw_normal((subject + 1) % len(SUBJECTS), 16)
    return np.round(mean + 0.3 * draw_normal([subject, session], 16), 3)


def make_small_image(subject, session):
    return make_vector(subject, session).reshape(4, 4)


def make_sparse_vector(subject, session):
    """Return 160 features, of which at most 10 % are nonzero."""
    return np.kron(make_vector(subject, session), np.eye(10)[0])


def make_image(subject, session):
    """Return a 24x20 uint8 image with a texture that is specific to the subject."""
    texture = np.kron(draw_normal(subject, (6, 5)), np.ones((4, 4)))
    pixels = 128 + 40 * texture + 4 * draw_normal([subject, session], (24, 20))
    return np.rint(pixels).clip(0, 255).astype(np.uint8)


def make_dataset(make_sample, subjects=SUBJECTS, sessions=range(4)):
    """Return one sample for each session and subject, and the labels."""
    X = [make_sample(subject, session) for session in sessions for subject in subjects]
    y = [f"subject-{subject}" for _ in sessions for subject in subjects]
    return np.array(X), np.array(y)


def make_probes(make_sample):
    return make_dataset(make_sample, PROBE_SUBJECTS, [PROBE_SESSION])[0]


def make_frame(X):
    return pd.DataFrame(X, columns=COLUMN_NAMES)


def make_generic_set(make_sample, reference="first"):
    return GenericSet(*make_dataset(make_sample, GENERIC_SUBJECTS, range(3)), reference=reference)


def make_scene(seed):
    """Return a cube of three noisy stripes, with bands of unequal scale, and a label map."""
    stripes = np.tile(np.repeat([0, 1, 2], 3), (8, 1))
    spectra = draw_normal(0, (3, 6))[stripes] + 1.5 * draw_normal(seed, (8, 9, 6))
    labels = stripes + 1
    labels[1::2] = 0
    return np.round((spectra + 8) * [1, 2, 4, 8, 16, 32], 2), labels


def set_metadata(model, metadata):
    return model.restore_state(model.export_state() | {"notes": metadata})


def fit_model(model, make_sample=make_vector, convert=np.asarray, **fit_options):
    """Return the fitted model and its probes."""
    X, y = make_dataset(make_sample)
    return model.fit(convert(X), y, **fit_options), convert(make_probes(make_sample))


def fit_default_classifier(name):
    return fit_model(getattr(classifiers, name)(), make_small_image)


def fit_with_labels(labels):
    X, _ = make_dataset(make_vector)
    return CRC(alpha=0.1).fit(X, np.tile(labels, 4)), make_probes(make_vector)


def fit_with_empty_class():
    model = CRC().partial_fit(*make_dataset(make_vector), classes=["subject-1b"])
    return model, make_probes(make_vector)


def fit_with_metadata():
    model, probes = fit_model(LRC())
    metadata = {"text": "a", "tuple": (1, 2.5), "bytes": b"\0\xff", "limit": np.inf, "none": None}
    return set_metadata(model, metadata), probes


def fit_updated_lgr():
    """Add an image to a dictionary with more atoms than features: the cache gets `recent`."""
    model = LGR(size=(24, 20), grid=(1, 1), patch=(1, 1), step=(1, 1), shift=2, slide=0)
    model.fit(*make_dataset(make_image, sessions=range(14)))
    return model.partial_fit(*make_dataset(make_image, [7], [0])), make_probes(make_image)


def fit_with_impostors(estimator, make_sample=make_vector, convert=np.asarray, labeled=True):
    impostors, labels = make_dataset(make_sample, IMPOSTORS, [0])
    options = {"strangers": convert(impostors), "stranger_labels": labels if labeled else None}
    return fit_model(OpenSet(estimator, false_accept_rate=0.05), make_sample, convert, **options)


def fit_open_set_with_metadata():
    sample_notes = {"row": list(range(12)), "blob": [bytes(range(size)) for size in range(12)]}
    model, probes = fit_model(OpenSet(CRC(), unknown_label="nobody"), sample_notes=sample_notes)
    return set_metadata(model, {"site": "site-1"}), probes


def fit_single_subject():
    model = OpenSet(LRC(), fallback_threshold=-0.5).fit(*make_dataset(make_vector, [0]))
    return model, make_probes(make_vector)


def fit_with_deferred_calibration():
    """Grow 400 samples by 3, which keeps the threshold. Two more then exceed the limit of 1 %."""
    model = OpenSet(LRC(alpha=0.01, max_rank=4, offset=0))
    model.fit(*make_dataset(make_vector, range(10), range(40)))
    return model.partial_fit(*make_dataset(make_vector, [10], range(3))), make_probes(make_vector)


def fit_scene_model(model):
    return model.fit(*make_scene(1)), make_scene(2)[0]


def make_lasso_coder(convert=np.asarray, **options):
    return fastrep.LassoCoder(convert(make_dataset(make_vector, [0, 1, 2, 3], [5])[0]), **options)


def make_lbp_pipeline():
    return make_pipeline(fastrep.LBPHistograms(grid=(1, 2)), CRC())


def flatten_images(images):
    return images.reshape(len(images), -1)


# Each function returns a fitted model and its probes.
MODEL_FACTORIES = {
    **{name: partial(fit_default_classifier, name) for name in CLASSIFIER_NAMES},
    "coder-Lasso": lambda: fit_model(
        SRC(coder=coding.Lasso(0.05, 0.1, True, 1e-8, 500)), make_image
    ),
    "coder-Ridge": lambda: fit_model(SRC(coder=coding.Ridge(0.3))),
    "coder-ClassRidge": lambda: fit_model(SRC(coder=coding.ClassRidge(0.2, 2))),
    "coder-OMP": lambda: fit_model(SRC(coder=coding.OMP(2))),
    "coder-FISTA": lambda: fit_model(SRC(coder=coding.FISTA(7, 1e-5))),
    "coder-Homotopy": lambda: fit_model(SRC(coder=coding.Homotopy(0.1, 50))),
    "coder-PALM": lambda: fit_model(SRC(coder=coding.PALM(3, 4))),
    "coder-by-name": lambda: fit_model(SRC(coder="ridge", alpha=0.2)),
    "coder-by-name-omp": lambda: fit_model(SRC(coder="omp")),
    "SRC-occlusion": lambda: fit_model(SRC(alpha=0.05, occlusion=True), make_image),
    "ESRC-generic": lambda: fit_model(classifiers.ESRC(generic=make_generic_set(make_vector))),
    "input-uint8": lambda: fit_model(SRC(), make_image),
    "input-frame": lambda: fit_model(CRC(), convert=make_frame),
    "input-sparse": lambda: fit_model(SRC(), make_sparse_vector, csr_array),
    "labels-integer": lambda: fit_with_labels([30, 10, 20]),
    "labels-bytes": lambda: fit_with_labels([b"c", b"a", b"\xff"]),
    "labels-object": lambda: fit_with_labels(np.array(["c", "a", "é"], object)),
    "empty-class": fit_with_empty_class,
    "metadata": fit_with_metadata,
    "LGR": lambda: fit_model(LGR(), make_image),
    "LGR-generic": lambda: fit_model(
        LGR(generic=make_generic_set(make_image, "mean"), **SMALL_LGR), make_image
    ),
    "LGR-fixed-levels": lambda: fit_model(
        LGR(levels="fixed", slide=0, mirror=0, weighting=None, **SMALL_LGR), make_image
    ),
    "LGR-pixels": lambda: fit_model(
        LGR(features="pixels", image_shape=(24, 20), size=(8, 8), grid=(2, 2), shift=0),
        make_image,
        flatten_images,
    ),
    "LGR-labels": lambda: fit_model(
        LGR(features="ulbp-labels", size=(8, 8), grid=(4, 2), shift=0), make_image
    ),
    "LGR-updated": fit_updated_lgr,
    "LassoCoder": lambda: fit_model(make_lasso_coder(alpha=0.5, l2=0.1, positive=True)),
    "LassoCoder-frame": lambda: fit_model(
        make_lasso_coder(make_frame, sparse_output=False), convert=make_frame
    ),
    "LBPHistograms": lambda: fit_model(
        fastrep.LBPHistograms(points=4, radius=2, grid=(2, 1)), make_image
    ),
    "LBPHistograms-flat": lambda: fit_model(
        fastrep.LBPHistograms(points=4, grid=(1, 2), image_shape=(24, 20)),
        make_image,
        flatten_images,
    ),
    "Pipeline-lbp": lambda: fit_model(make_lbp_pipeline(), make_image),
    "Pipeline-codes": lambda: fit_model(
        Pipeline([("skip", "passthrough"), ("code", make_lasso_coder()), ("classify", CRC())])
    ),
    "OpenSet": lambda: fit_model(OpenSet(SRC(), false_accept_rate=0.1)),
    "OpenSet-impostors": lambda: fit_with_impostors(LRC()),
    "OpenSet-unlabeled-impostors": lambda: fit_with_impostors(CRC(), labeled=False),
    "OpenSet-fixed-threshold": lambda: fit_model(OpenSet(CRC(), threshold=-0.4)),
    "OpenSet-fallback-threshold": fit_single_subject,
    "OpenSet-metadata": fit_open_set_with_metadata,
    "OpenSet-frame": lambda: fit_with_impostors(CRC(), convert=make_frame),
    "OpenSet-sparse": lambda: fit_with_impostors(SRC(), make_sparse_vector, csr_array),
    "OpenSet-LGR": lambda: fit_with_impostors(
        LGR(generic=make_generic_set(make_image), **SMALL_LGR), make_image
    ),
    "OpenSet-pipeline": lambda: fit_with_impostors(make_lbp_pipeline(), make_image),
    "OpenSet-pipeline-frame": lambda: fit_with_impostors(make_pipeline(CRC()), convert=make_frame),
    "OpenSet-deferred-calibration": fit_with_deferred_calibration,
    "SceneClassifier": lambda: fit_scene_model(fastrep.SceneClassifier(window=3, pooling=0.5)),
    "SceneClassifier-CRC": lambda: fit_scene_model(
        fastrep.SceneClassifier(CRC(), window=1, pooling=0, standardize=False)
    ),
    "JSRC": lambda: fit_scene_model(fastrep.JSRC(window=3, n_nonzero=3, pursuit="ols")),
}


def convert_to_json(value):
    """Return nested lists, dicts and scalars. Bytes and non-finite floats become text."""
    if issparse(value):
        value = value.toarray()
    if isinstance(value, np.ndarray | np.generic | pd.DataFrame):
        value = np.asarray(value).tolist()
    if isinstance(value, dict):
        return {key: convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.8g}") if np.isfinite(value) else repr(value)
    return repr(value) if isinstance(value, bytes) else value


def get_attributes(model, names):
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def compute_model_results(name, model, probes):
    """Return the outputs and fitted attributes of a model, which this may modify."""
    results = get_attributes(model, ["classes_", "n_features_in_", "feature_names_in_"])
    if isinstance(model, fastrep.LassoCoder | fastrep.LBPHistograms):
        return convert_to_json(results | {"transform": model.transform(probes)})

    results["predict"] = model.predict(probes)
    if isinstance(model, Pipeline):
        results["decision_function"] = model.decision_function(probes)
        results |= get_attributes(model[-1], TUNED_ATTRIBUTES)
    elif isinstance(model, fastrep.scenes.SceneModel):
        results |= get_attributes(model, ["band_means_", "band_scales_", "labels_"])
    else:
        results["residuals"] = model.residuals(probes)
        results["score_samples"] = model.score_samples(probes)
        results["notes"] = model.export_state()["notes"]
        results |= get_attributes(model, ["labels_", "settings_", *TUNED_ATTRIBUTES])
    if hasattr(model, "estimator_"):
        results["estimator_"] = get_attributes(model.estimator_, TUNED_ATTRIBUTES)
    if isinstance(model, OpenSet):
        attribute_names = ["threshold_", "unknown_label_", "stranger_labels_", "sample_notes_"]
        results |= get_attributes(model, attribute_names)
        results["impostor_shape"] = getattr(model.strangers_, "shape", None)
    if name == "OpenSet-deferred-calibration":
        model.partial_fit(*make_dataset(make_vector, [10], [3, 4]))
        results["threshold_after_partial_fit"] = model.threshold_
    return convert_to_json(results)


def write_images(directory, subjects, sessions):
    for index, (image, label) in enumerate(
        zip(*make_dataset(make_image, subjects, sessions), strict=True)
    ):
        Path(directory, label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path(directory, label, f"{index}.png"))
    return directory


def write_table(path, subjects, sessions, column_order=COLUMN_NAMES):
    X, y = make_dataset(make_vector, subjects, sessions)
    make_frame(X)[column_order].assign(name=y).to_csv(path, index=False)
    return path


def enroll_cropped_faces(path):
    """Leave the input type to be inferred from the image size, which saves the key `small`."""
    generic = write_images("generic", GENERIC_SUBJECTS, range(2))
    impostors = write_images("impostors", IMPOSTORS[:6], [0])
    gallery = Gallery(path, size=(48, 36), generic=[generic], strangers=[impostors])
    gallery.enroll([write_images("enrolled", SUBJECTS, range(2))])


def enroll_cropped_faces_with_crc(path):
    gallery = Gallery(path, cropped=True, method="crc", size=(12, 10), threshold=-0.1)
    gallery.enroll([write_images("enrolled", SUBJECTS, range(3))])


def enroll_table(path):
    impostors = write_table("impostors.csv", IMPOSTORS, [0])
    gallery = Gallery(path, strangers=[impostors], false_accept_rate=0.05)
    gallery.enroll([write_table("enrolled.csv", SUBJECTS, range(3))])


def enroll_vectors(path):
    Gallery(path).enroll(*make_dataset(make_vector, sessions=range(3)))


def enroll_photographs(path, **options):
    """Needs the face models, and a copy of PHOTOGRAPH_DIRECTORY in the working directory."""
    Gallery(path, photos=True, **options).enroll([PHOTOGRAPH_DIRECTORY.name])


# Each function writes its inputs to the working directory, and a gallery to the given path.
GALLERY_FACTORIES = {
    "gallery-cropped": enroll_cropped_faces,
    "gallery-cropped-crc": enroll_cropped_faces_with_crc,
    "gallery-table": enroll_table,
    "gallery-vectors": enroll_vectors,
    "gallery-photographs": enroll_photographs,
    "gallery-photographs-lgr": partial(enroll_photographs, method="lgr", size=(48, 36)),
}


def make_gallery_inputs(name, subjects):
    """Return new samples for a gallery. A table has its columns in reverse order."""
    if name == "gallery-table":
        return [write_table("new.csv", subjects, [PROBE_SESSION], COLUMN_NAMES[::-1])]
    make_sample = make_vector if name == "gallery-vectors" else make_image
    return list(make_dataset(make_sample, subjects, [PROBE_SESSION])[0])


def compute_gallery_results(name, path):
    """Return a gallery's listings and outputs. None of them needs the face models."""
    gallery, model = Gallery(path), fastrep.load(path)
    results = {
        "people": gallery.people(),
        "samples": gallery.samples(),
        "threshold_": model.threshold_,
        "stranger_labels_": model.stranger_labels_,
        "notes": model.export_state()["notes"],
    }
    if "photographs" in name:
        probes = 0.8 * model.samples_ + 0.2 * np.roll(model.samples_, 1, axis=0)
        results |= model.identify(probes, k=2)
    else:
        results["identify"] = gallery.identify(make_gallery_inputs(name, PROBE_SUBJECTS), k=2)
    return convert_to_json(results)
