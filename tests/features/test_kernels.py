"""Lazy compilation of the Numba kernels, and the fault tolerance of their cache."""

import os
import shutil
import subprocess
import sys

import pytest

from fastrep.features import compilation

LBP_SCRIPT = """
import numpy, fastrep
from fastrep.features import numba_kernels
assert fastrep.lbp(numpy.zeros((3, 3), "u1")).tolist() == 3 * [[57, 57, 57]]
print(len(numba_kernels.label_uint8_images.cached.stats.cache_hits))
"""
CALLEE_SOURCE = """
from compilation import kernel
@kernel
def scale_number(number):
    return {factor} * number
"""
CALLER_SOURCE = """
from callee import kernel, scale_number
@kernel
def scale_in_place(values):
    values[0] = scale_number(values[0])
"""
CALLER_SCRIPT = """
import numpy
from caller import scale_in_place
{before_call}
values = numpy.array([21])
scale_in_place(values)
assert values[0] == {expected}
dispatcher = getattr(scale_in_place, "cached", scale_in_place)
print(len(dispatcher.stats.cache_hits))
"""
DISK_FULL_PATCH = """
import os, pathlib, tempfile
def raise_disk_full(*args, **options):
    raise OSError(28, "No space left on device")
{function_name} = raise_disk_full
"""


def run_script(script, **environment):
    command = [sys.executable, "-B", "-c", script]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    return process.stdout.strip()


def test_numba_is_imported_only_when_a_kernel_runs():
    script = """
import sys
from fastrep import LGR, OpenSet, lbp
LGR()
print("numba" in sys.modules)
"""
    assert run_script(script) == "False"


def test_a_second_process_reuses_the_compiled_kernels():
    run_script(LBP_SCRIPT)
    assert run_script(LBP_SCRIPT) == "1"


@pytest.fixture
def run_kernel(tmp_path):
    """Run a kernel that calls one in another file, in a new process, and count the cache hits."""
    # The copy treats `tmp_path` as its package, whose sources the tests can edit.
    shutil.copy(compilation.__file__, tmp_path)
    (tmp_path / "callee.py").write_text(CALLEE_SOURCE.format(factor=2))
    (tmp_path / "caller.py").write_text(CALLER_SOURCE)

    def count_cache_hits(before_import="", before_call="", expected=42):
        script = before_import + CALLER_SCRIPT.format(before_call=before_call, expected=expected)
        cache_directory = tmp_path / "cache"
        return int(
            run_script(script, PYTHONPATH=str(tmp_path), NUMBA_CACHE_DIR=str(cache_directory))
        )

    return count_cache_hits


def truncate_content(content):
    return b""


def invert_middle_bytes(content):
    start = len(content) // 2
    stop = start + 64
    inverted = bytes(255 - byte for byte in content[start:stop])
    return content[:start] + inverted + content[stop:]


@pytest.mark.parametrize(
    ("suffix", "corrupt"),
    [("nbi", truncate_content), ("nbc", invert_middle_bytes), ("sha256", truncate_content)],
)
def test_a_corrupt_cache_is_rewritten(run_kernel, tmp_path, suffix, corrupt):
    run_kernel()
    [path] = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(corrupt(path.read_bytes()))
    assert [run_kernel(), run_kernel()] == [0, 1]


def test_an_index_corrupted_after_import_is_rewritten(run_kernel, tmp_path):
    run_kernel()
    [path] = tmp_path.rglob("*.nbi")
    assert run_kernel(before_call=f"open({str(path)!r}, 'w').close()") == 0
    assert [run_kernel(), run_kernel()] == [0, 1]


def test_editing_a_callee_in_another_file_invalidates_the_cache(run_kernel, tmp_path):
    run_kernel()
    (tmp_path / "callee.py").write_text(CALLEE_SOURCE.format(factor=3))
    assert [run_kernel(expected=63), run_kernel(expected=63)] == [0, 1]


@pytest.mark.parametrize("function_name", ["tempfile.TemporaryFile", "os.replace"])
def test_kernels_compile_if_the_cache_is_not_writable(run_kernel, tmp_path, function_name):
    # Root ignores file modes, so either Numba's probe of each directory or its write is patched.
    assert run_kernel(DISK_FULL_PATCH.format(function_name=function_name)) == 0
    assert not list(tmp_path.rglob("*.nb*"))


def test_a_cache_whose_checksum_was_not_written_is_rewritten(run_kernel):
    assert run_kernel(DISK_FULL_PATCH.format(function_name="pathlib.Path.write_bytes")) == 0
    assert [run_kernel(), run_kernel()] == [0, 1]


def test_kernels_give_the_same_results_with_the_jit_disabled(capsys):
    script = """
import numpy as np, fastrep
X = np.random.default_rng(0).integers(0, 256, (3, 20, 20), np.uint8)
for points in (8, 32):
    for mapping in ("u2", "riu2", "ri"):
        for image in (X[0, :6], X[0, :6] / 2):
            print(*fastrep.lbp(image, points, 2, mapping=mapping).ravel())
print(*fastrep.LBPHistograms(grid=(1, 1), norm=None).transform(X[:1]).ravel())
for options in ({"slide": 1}, {"features": "pixels"}):
    model = fastrep.LGR(**options, size=(40, 40)).fit(X[:2], [0, 1])
    print(*model.residuals(X[1:]).ravel())
"""
    exec(script, {})
    compiled = [float(value) for value in capsys.readouterr().out.split()]
    interpreted = [float(value) for value in run_script(script, NUMBA_DISABLE_JIT="1").split()]
    assert interpreted == pytest.approx(compiled, abs=1e-3)
