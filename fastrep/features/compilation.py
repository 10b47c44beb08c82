"""The `kernel` decorator: Numba compilation with a fault-tolerant disk cache.

``numba.njit(cache=True)`` alone raises if its cache cannot be read or written, executes corrupt
object code, and misses edits to kernels and constants in other source files. So each kernel keeps a
checksum of its cache files and of this package's sources, and falls back to uncached compilation.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, update_wrapper
from pathlib import Path
from typing import Any

import numba
from numba.extending import is_jitted, typeof_impl

KernelFunction = Callable[..., Any]


def kernel(function: KernelFunction, **options: object) -> KernelFunction:
    """Compile `function` on first use, with the `options` of `numba.njit`, and cache the code."""
    options |= {"nogil": True, "error_model": "numpy"}
    uncached = numba.njit(function, **options)
    # Under NUMBA_DISABLE_JIT, `uncached` is `function`. An inlined kernel has no code to cache.
    if not is_jitted(uncached) or options.get("inline") == "always":
        return uncached
    try:
        return _CachedKernel(numba.njit(function, cache=True, **options), uncached)
    except (RuntimeError, OSError):  # No cache directory is writable.
        return uncached


class _CachedKernel:
    """Calls the `cached` dispatcher until its cache fails, and the `uncached` one afterwards."""

    def __init__(self, cached: Any, uncached: KernelFunction) -> None:
        function = cached.py_func
        update_wrapper(self, function)
        self.cached = cached
        self.uncached = uncached
        self.has_failed = False
        self.directory = Path(cached.stats.cache_path)
        self.file_prefix = f"{Path(function.__code__.co_filename).stem}.{function.__qualname__}"
        self.checksum_path = self.directory / f"{self.file_prefix}.sha256"
        if not self._is_checksum_valid():
            self._delete_cache_files()

    def __call__(self, *args: object, **kwargs: object) -> Any:
        if self.has_failed:
            return self.uncached(*args, **kwargs)
        n_compilations = self._count_compilations()
        try:
            result = self.cached(*args, **kwargs)
        except MemoryError:
            raise  # The kernel may have modified its arguments, so it must not run again.
        except Exception:
            # Unpickling can raise any exception. One that is not due to the cache is raised again.
            self.has_failed = True
            with suppress(OSError):
                self._delete_cache_files()
            return self.uncached(*args, **kwargs)
        if self._count_compilations() > n_compilations:
            with suppress(OSError):
                self._update_checksum()
        return result

    def _count_compilations(self) -> int:
        # Listing the dispatcher's `signatures` would hash their types, which takes longer than a
        # small kernel.
        return len(self.cached.stats.cache_misses)

    def _list_cache_files(self) -> list[Path]:
        """Return Numba's index (.nbi) and object code (.nbc) files for this kernel."""
        return sorted(self.directory.glob(f"{self.file_prefix}-*.nb[ic]"))

    def _delete_cache_files(self) -> None:
        for path in self._list_cache_files():
            path.unlink(missing_ok=True)

    def _compute_checksum(self) -> bytes:
        checksum = hashlib.sha256(_hash_package_sources())
        for path in self._list_cache_files():
            checksum.update(path.read_bytes())
        return checksum.digest()

    def _is_checksum_valid(self) -> bool:
        try:
            return self.checksum_path.read_bytes() == self._compute_checksum()
        except OSError:
            return False

    def _update_checksum(self) -> None:
        # Concurrent writers can leave a wrong checksum, which only costs a recompilation.
        if not self._is_checksum_valid():
            self.checksum_path.write_bytes(self._compute_checksum())


@typeof_impl.register(_CachedKernel)
def _get_numba_type(callee: _CachedKernel, context: object) -> object:
    """Let kernels call each other. The caller's cache file includes the code of its callees."""
    return numba.typeof(callee.uncached)


@cache
def _hash_package_sources() -> bytes:
    """Hash the files that define the shared kernels, their constants and their options."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).digest()
