# Every target sets up what it needs in a local virtual environment.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PIP := $(BIN)/python -m pip install --quiet
SOURCES := pyproject.toml setup.py $(wildcard csrc/*)
export PATH := $(BIN):$(PATH)
# Idle OpenBLAS threads sleep at once. Otherwise they spin on the cores that other test workers need.
test test-baseline bench sanitize floors: export OPENBLAS_THREAD_TIMEOUT := 4

.PHONY: demo test test-baseline lint build bench compare sanitize floors packages

demo: .venv/installed
	$(BIN)/fastrep demo

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile --quiet

# Every machine without AVX2, ARM among them, runs these builds.
test-baseline: .venv/installed-dev
	FASTREP_CPU=baseline $(BIN)/python -m pytest --numprocesses auto --dist loadfile --quiet \
		tests/coding tests/classifiers tests/scenes

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/cython-lint csrc/*
	$(BIN)/mypy
	$(BIN)/python .ci/check_docstrings.py

# Recompile only the kernels that changed.
build:
	$(BIN)/python setup.py --quiet build_ext --inplace

# Each benchmark once, to show that it runs; forking saves each its imports. `asv run` measures.
bench: .venv/installed-dev
	cd asv_benchmarks && $(BIN)/asv machine --yes >/dev/null && \
		$(BIN)/asv run --quick --python=same --launch-method forkserver --show-stderr

compare: .venv/installed-peers
	$(BIN)/python -m asv_benchmarks.peers $(GROUPS)

# The tests on kernels built with bounds checks and AddressSanitizer. Needs Linux and GCC.
sanitize: .venv/installed-dev
	rm -rf build/sanitize && mkdir -p build/sanitize
	git ls-files | tar -c -T - | tar -x -C build/sanitize
	cd build/sanitize && FASTREP_CHECKED=1 $(BIN)/python setup.py --quiet build_ext --inplace
	cd build/sanitize && PYTHONPATH=$$PWD ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so)" \
		$(BIN)/python -m pytest --numprocesses auto --quiet tests/coding tests/classifiers

# The tests on the oldest dependencies that pyproject.toml allows. Those call deprecated parts
# of their own, newer dependencies.
floors:
	$(PYTHON) -m venv --clear .venv-floors
	grep -oE '"[a-z][][a-z,-]*>=[0-9.]+"' pyproject.toml | tr -d '"' | grep -v setuptools \
		| sed -E 's/\[.*\]//; s/>=/==/' > .venv-floors/floors.txt
	.venv-floors/bin/python -m pip install --quiet --constraint .venv-floors/floors.txt ".[test]"
	.venv-floors/bin/pytest --numprocesses auto --dist loadfile --quiet -W ignore::DeprecationWarning

# A wheel built from the sdist, and the last commit through a git URL, each run outside the checkout.
packages: .venv/installed-dev
	rm -rf dist && $(BIN)/python -m build >/dev/null
	PYTHON=$(PYTHON) .ci/try-install file://$$(ls $(CURDIR)/dist/*.whl)
	PYTHON=$(PYTHON) .ci/try-install git+file://localhost$(CURDIR)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: $(SOURCES) | .venv/pyvenv.cfg
	$(PIP) --editable .
	touch $@

.venv/installed-%: $(SOURCES) | .venv/pyvenv.cfg
	$(PIP) --editable ".[$*]"
	touch $@ .venv/installed
