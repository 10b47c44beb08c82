"""What `save` and `load` preserve, and what they reject."""

import datetime
import errno
import json
import os
import stat

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from safetensors import safe_open
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.decomposition import KernelPCA
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline

from fastrep import CRC, LGR, SRC, GenericSet, LassoCoder, LBPHistograms, OpenSet, load, save
from fastrep.classifiers import ESRC
from fastrep.classifiers.lgr import parameters as lgr_settings
from fastrep.classifiers.registry import find_classifier_class
from fastrep.coding import OMP, Lasso, Ridge
from fastrep.coding.registry import CODER_CLASSES
from fastrep.evaluation import make_method, method_names
from fastrep.persistence import register

X, QUERIES, OTHER_IMAGES = np.random.default_rng(0).integers(0, 256, (3, 12, 14, 12), np.uint8)
Y = np.repeat(np.arange(6), 2)
GENERIC_SET = GenericSet(OTHER_IMAGES, list("aaabbbcccddd"), reference="mean")
METHOD_NAMES = [name for name in method_names() if find_classifier_class(name)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.fastrep"


def save_and_load(model, path):
    save(model, path)
    return load(path)


def read_raw_file(path):
    """Return a file's metadata, and the bytes of each tensor."""
    with safe_open(path, "numpy") as file:
        tensor_names = file.keys()
        return file.metadata(), {name: file.get_tensor(name).tobytes() for name in tensor_names}


def assert_same_results(expected, actual, queries=QUERIES):
    assert type(actual) is type(expected)
    for method in ("residuals", "score_samples", "predict"):
        if hasattr(expected, method):
            assert_array_equal(getattr(actual, method)(queries), getattr(expected, method)(queries))


@pytest.mark.parametrize("name", METHOD_NAMES)
def test_every_classifier_round_trips(name, path):
    model = make_method(name).fit(X, Y)
    loaded = save_and_load(model, path)
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    assert_same_results(model, loaded)


@pytest.mark.parametrize(
    "model",
    [
        *(SRC(coder=name) for name in CODER_CLASSES),
        SRC(coder=Lasso(alpha=0.1, positive=True)),
        SRC(coder=OMP(n_nonzero=np.int32(3)), normalize=np.False_),
        CRC(alpha=np.float32(0.1), image_shape=np.array([14, 12]), n_jobs=None),
        ESRC(generic=GENERIC_SET),
        LGR(generic=GENERIC_SET, alpha=1e-4),
        LGR(features="pixels", size=(16, 16)),
        OpenSet(LGR(generic=GENERIC_SET), false_accept_rate=0.2, unknown_label="nobody"),
        OpenSet(CRC(), unknown_label=np.nan),
        make_pipeline(LBPHistograms(grid=(2, 2)), "passthrough", CRC()),
        OpenSet(make_pipeline(LBPHistograms(grid=(2, 2)), CRC())),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore:The solver did not converge.*(FISTA|PALM)")
def test_parameters_and_meta_estimators_round_trip(model, path):
    model = clone(model).fit(X, Y)
    loaded = save_and_load(model, path)
    assert_same_results(model, loaded)
    assert_same_results(model, clone(loaded).fit(X, Y))


@pytest.mark.parametrize("estimator", [LGR(), CRC(), make_pipeline(LBPHistograms(), CRC())])
def test_a_loaded_open_set_updates_like_the_original(estimator, path):
    model = OpenSet(estimator).fit(X, Y, strangers=OTHER_IMAGES)
    loaded = save_and_load(model, path)
    for instance in (model, loaded):
        instance.partial_fit(QUERIES[:2], [7, 7]).forget(0)
    assert loaded.threshold_ == model.threshold_
    assert_same_results(model, loaded)


def test_transformers_round_trip(path):
    rows = X.reshape(12, -1) / 255
    coder = LassoCoder(rows[:5].tolist(), alpha=0.3, sparse_output=False)
    assert_array_equal(save_and_load(coder, path).transform(rows), coder.transform(rows))
    histograms = LBPHistograms(radius=2, grid=(2, 3), norm=None).fit(X)
    loaded = save_and_load(histograms, path)
    assert vars(loaded) == vars(histograms)
    assert_array_equal(loaded.transform(X), histograms.transform(X))


@pytest.mark.parametrize(
    "classes",
    [
        np.array([False, True]),
        np.array([-3, 5], np.int8),
        np.array([1, 2**64 - 1], np.uint64),
        np.array([1, 2], np.float32),
        np.array(["", 'José "사진"\n\x1b\udcff']),
        np.array([b"a", b"\xff\x00b"]),
        np.array([np.str_("ann"), "bob\0"], object),
        np.array([np.int64(1), 10**30], object),
        np.array(["2020-01-01", "2021-05-06"], "datetime64[D]"),
        np.array([1, 2], "timedelta64[ns]"),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_keep_their_dtype(classes, path):
    model = CRC().fit(X, classes[Y % 2])
    loaded = save_and_load(model, path)
    assert_array_equal(loaded.classes_, classes, strict=True)
    assert_array_equal(loaded.labels_, model.labels_, strict=True)
    assert_same_results(model, loaded)


@pytest.mark.parametrize("dtype", [bool, ">i2", np.uint16, np.float16, np.float32, np.longdouble])
def test_samples_of_any_dtype_and_memory_layout_round_trip(dtype, path):
    rows = np.asfortranarray((X.reshape(12, -1) // 100).astype(dtype))[::-1]
    model = CRC().fit(rows, Y)
    assert_same_results(model, save_and_load(model, path), rows)
    assert_array_equal(save_and_load(LassoCoder(rows), path).dictionary, rows)


def test_a_class_without_samples_is_preserved(path):
    model = CRC().partial_fit(X, Y, classes=[-7, 99])
    assert save_and_load(model, path).classes_.tolist() == [-7, 0, 1, 2, 3, 4, 5, 99]
    assert_same_results(model, load(path))


@pytest.mark.parametrize("model", [CRC(), OpenSet(CRC()), OpenSet(make_pipeline(CRC()))], ids=repr)
def test_a_loaded_model_checks_feature_names(model, path):
    table = pd.DataFrame(X[:, 0], columns=list("abcdefghijkl"))
    loaded = save_and_load(model.fit(table, pd.Series(Y).astype(str)), path)
    assert_same_results(model, loaded, table)
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(table[table.columns[::-1]])


def test_a_loaded_lgr_accepts_flattened_queries(path):
    model = LGR().fit(X, Y)
    assert save_and_load(model, path).n_features_in_ == 14 * 12
    assert_same_results(model, load(path), QUERIES.reshape(12, -1))


def test_new_defaults_do_not_alter_a_saved_lgr(path, monkeypatch):
    model = OpenSet(LGR()).fit(X, Y)
    save(model, path)
    expected = model.identify(QUERIES)
    new_defaults = lgr_settings.DEFAULTS["ulbp"] | {"alpha": 3.0, "mirror": 0.1, "shift": 2}
    monkeypatch.setitem(lgr_settings.DEFAULTS, "ulbp", new_defaults)
    loaded = load(path)
    assert loaded.estimator.alpha == model.estimator_.settings_["alpha"]
    np.testing.assert_equal(dict(loaded.identify(QUERIES)), dict(expected))


def test_new_defaults_do_not_alter_a_named_coder(path, monkeypatch):
    model = SRC(coder="omp").fit(X, Y)
    save(model, path)
    monkeypatch.setattr(OMP.__init__, "__defaults__", (1, 0.0))
    assert load(path).coder == OMP(None)
    assert_same_results(model, load(path))


def test_parameters_changed_after_fit_are_rejected(path):
    model = CRC().fit(X, Y).set_params(n_jobs=1)
    assert save_and_load(model, path).n_jobs == 1
    with pytest.raises(ValueError, match="alpha changed after it was fitted"):
        save(model.set_params(alpha=5), path)


class MyCRC(CRC):
    pass


class MyRidge(Ridge):
    pass


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (KNeighborsClassifier(), "KNeighborsClassifier"),
        (MyCRC(), "MyCRC"),
        (type("CRC", (CRC,), {"__module__": "mine"})(), "mine.CRC"),
        (SRC(coder=MyRidge()), "MyRidge"),
        (make_pipeline(KernelPCA(3), CRC()), "KernelPCA"),
        (OpenSet(Pipeline([("reduce", KernelPCA(3)), ("classify", CRC())])), "KernelPCA"),
    ],
)
@pytest.mark.filterwarnings("ignore::fastrep.exceptions.LookAlikeWarning")
def test_unregistered_classes_are_rejected_by_name(model, name, path):
    with pytest.raises(ValueError, match=rf"Cannot save \S*{name} \("):
        save(model.fit(X.reshape(12, -1), Y), path)
    assert not list(path.parent.iterdir())


def test_unfitted_models_and_unsupported_values_are_rejected(path):
    with pytest.raises(NotFittedError):
        save(OpenSet(LGR()), path)
    with pytest.raises(ValueError, match=r"builtins\.dict"):
        save({}, path)
    with pytest.raises(ValueError, match=r"datetime\.date"):
        save(CRC().fit(X, [datetime.date(2020, 1, 1 + day) for day in Y]), path)


def test_a_file_has_no_data_of_a_forgotten_subject(tmp_path):
    labels = np.array(["ann", "bob", "cy", "di", "ed", "somebody with a long name"])[Y]
    model = OpenSet(LGR(generic=GENERIC_SET)).fit(X, labels)
    model = save_and_load(model, tmp_path / "model").forget("somebody with a long name")
    save(model, tmp_path / "model")
    save(OpenSet(LGR(generic=GENERIC_SET)).fit(X[:10], labels[:10].tolist()), tmp_path / "fresh")
    assert read_raw_file(tmp_path / "model") == read_raw_file(tmp_path / "fresh")


def test_a_generic_set_is_stored_once_and_defaults_are_resolved(path):
    save(save_and_load(OpenSet(LGR(generic=GENERIC_SET)).fit(X, Y), path), path)
    metadata, tensors = read_raw_file(path)
    assert list(tensors.values()).count(OTHER_IMAGES.tobytes()) == 1
    parameters = json.loads(metadata["content"])["model"]["parameters"]["estimator"]["parameters"]
    assert [name for name, value in parameters.items() if value is None] == ["image_shape"]


def test_load_reuses_the_saved_factorization(path, monkeypatch):
    model = LGR().fit(X, Y)
    save(model, path)
    monkeypatch.delattr(np.linalg, "eigh")
    assert_same_results(model, load(path))


def test_overwriting_a_file_leaves_no_data_of_the_previous_model(path):
    save(OpenSet(LGR(generic=GENERIC_SET)).fit(X, Y, strangers=OTHER_IMAGES), path)
    model = OpenSet(CRC()).fit(QUERIES, Y + 10)
    loaded = save_and_load(model, path)
    assert loaded.strangers_ is None
    assert OTHER_IMAGES.tobytes() not in path.read_bytes()
    assert_same_results(model, loaded)
    assert_same_results(OpenSet(CRC()).fit(X[:, :5], Y), loaded.fit(X[:, :5], Y), QUERIES[:, :5])


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions and links")
def test_save_sets_mode_600_and_preserves_a_symbolic_link(path):
    path.write_text("old")
    path.chmod(0o666)
    link = path.with_name("link")
    link.symlink_to(path.name)
    save(CRC().fit(X, Y), link)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert len(load(str(path)).classes_) == 6


@pytest.mark.parametrize("function_name", ["fsync", "replace"])
def test_a_failed_write_preserves_the_previous_file(function_name, path, monkeypatch):
    save(CRC().fit(X, Y), path)
    original_bytes = path.read_bytes()

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, function_name, raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*model\.fastrep'"):
        save(CRC().fit(QUERIES, Y), path)
    assert path.read_bytes() == original_bytes
    assert list(path.parent.iterdir()) == [path]


def test_save_retries_while_a_reader_blocks_the_rename(path, monkeypatch):
    original_replace = os.replace
    pending_errors = [PermissionError(errno.EACCES, "In use")] * 2

    def replace_after_errors(*paths):
        if pending_errors:
            raise pending_errors.pop()
        original_replace(*paths)

    monkeypatch.setattr(os, "replace", replace_after_errors)
    monkeypatch.setattr("fastrep._core.atomic_write.REPLACE_TIMEOUT_SECONDS", 10)
    assert len(save_and_load(CRC().fit(X, Y), path).classes_) == 6
    assert not pending_errors


def test_save_uses_fullfsync_on_macos(path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    model = CRC().fit(X, Y)
    commands = []
    save(model, path)
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda _, command: commands.append(command))
    save(model, path)
    assert commands == [51, 51]  # the file, then its directory


def test_sparse_samples_stay_sparse(path):
    rows = csr_array(X.reshape(12, -1) // 200)
    model = CRC().fit(rows, Y)
    loaded = save_and_load(model, path)
    assert (loaded.samples_ != rows).nnz == 0
    assert_same_results(model, loaded, rows)


def test_a_registered_class_can_be_saved(path):
    @register
    class RegisteredCRC(CRC):
        pass

    model = RegisteredCRC().fit(X, Y)
    assert_same_results(model, save_and_load(model, path))
    with pytest.raises(ValueError, match="already use the name CRC"):
        register(type("CRC", (CRC,), {}))


def test_short_forms_are_restored_if_the_class_no_longer_resolves_them(path, monkeypatch):
    @register
    class RegisteredSRC(SRC):
        pass

    model = RegisteredSRC(coder="ridge", alpha=0.1).fit(X, Y)
    save(model, path)
    metadata, _ = read_raw_file(path)
    assert json.loads(metadata["content"])["model"]["given"]["coder"] == "ridge"
    monkeypatch.setattr(RegisteredSRC, "resolve_parameters", lambda _: {})
    loaded = load(path)
    assert loaded.get_params() == model.get_params()
    assert_same_results(model, loaded)


def test_only_stale_temporary_files_are_deleted(path):
    stale_file = path.with_name(f".{path.name}.0123abcd.tmp")
    recent_file = path.with_name(f".{path.name}.0123abce.tmp")
    stale_file.touch()
    recent_file.touch()
    os.utime(stale_file, (0, 0))
    save(CRC().fit(X, Y), path)
    assert set(path.parent.iterdir()) == {path, recent_file}


def test_save_rejects_a_directory_and_a_missing_parent(tmp_path):
    with pytest.raises(ValueError, match="it is a directory"):
        save(CRC().fit(X, Y), tmp_path)
    with pytest.raises(FileNotFoundError, match=r"missing.model'"):
        save(CRC().fit(X, Y), tmp_path / "missing" / "model")
