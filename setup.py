"""Compile each kernel in csrc/ once for every instruction set; fastrep picks one when imported."""

import os
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

PLATFORM = sysconfig.get_platform()
MSVC = PLATFORM.startswith("win")
X86 = PLATFORM.endswith(("x86_64", "amd64")) and "arm64" not in os.environ.get("ARCHFLAGS", "")
# Bounds checks and AddressSanitizer, for `make sanitize`.
CHECKED = bool(os.environ.get("FASTREP_CHECKED"))

# Sums may be reordered, so that they vectorise. Full fast-math would also assume away NaN.
REORDER = ["-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math", "-fno-math-errno"]
OPTIMISE = ["/O2"] if MSVC else ["-O3", "-g0", "-ffp-contract=fast", *REORDER]
SANITIZE = ["-fsanitize=address", "-fno-omit-frame-pointer", "-g"] if CHECKED else []
TARGETS = {"baseline": []}
if X86:
    TARGETS["avx2"] = ["/arch:AVX2"] if MSVC else ["-mavx2", "-mfma"]
if X86 and not MSVC:
    AVX512 = [f"-mavx512{part}" for part in ("f", "bw", "vl", "dq", "vnni")]
    TARGETS["vnni"] = [*TARGETS["avx2"], *AVX512, "-mprefer-vector-width=512"]
# Only the integer products gain from VNNI.
SOURCES = {"vnni": "integer_gemm.pyx"}
# Cython's memoryview code is compiled once into this module, instead of into every kernel.
SHARED_MODULE = "fastrep.coding._baseline.cython_utilities"


def kernels(target: str, flags: list[str]) -> list[Extension]:
    extensions = [
        Extension(
            f"fastrep.coding._{target}.{source.stem}",
            [source.as_posix()],
            extra_compile_args=OPTIMISE + flags + SANITIZE,
            extra_link_args=SANITIZE,
        )
        for source in sorted(Path("csrc").glob(SOURCES.get(target, "*.pyx")))
    ]
    if target == "baseline":
        extensions.append(Extension(SHARED_MODULE, [], extra_compile_args=OPTIMISE))
    directives = {
        "language_level": 3,
        "boundscheck": CHECKED,
        "initializedcheck": CHECKED,
        "wraparound": False,
        "cdivision": True,
    }
    return cythonize(
        extensions,
        build_dir=f"build/{target}{'-checked' if CHECKED else ''}",
        include_path=["csrc"],
        compiler_directives=directives,
        shared_utility_qualified_name=SHARED_MODULE,
    )


setup(
    ext_modules=[kernel for target, flags in TARGETS.items() for kernel in kernels(target, flags)],
    options={"build_ext": {"parallel": os.cpu_count()}},
)
