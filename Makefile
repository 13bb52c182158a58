# Needs only Python 3.11 or newer. `make lab` and `make test` build the environment themselves.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/.installed
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# The matrices are small, so more BLAS threads only get in the way of the test workers.
test test-slow test-sanitized test-gpu test-settings test-versions: export OPENBLAS_NUM_THREADS = 1

.PHONY: lab test lint site with-site with-torch with-marks test-all test-slow test-settings test-versions test-comparisons test-sanitized test-gpu bench

lab: $(INSTALLED)
	$(BIN)/jupyter lab $(if $(filter 0,$(shell id -u)),--allow-root) notebooks

test: $(INSTALLED)
	$(PYTEST) tests
	$(PYTEST) --nbval notebooks/

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Into build/site. For a quick look: make site SITE_FLAGS="--run-only 02"
site: with-site
	$(BIN)/python docs/site/build.py $(SITE_FLAGS)

with-site: $(INSTALLED)
	$(BIN)/python docs/site/runtime.py
	$(BIN)/pip install -q -e '.[site]'

with-marks: $(INSTALLED)
	$(BIN)/pip install -q -e '.[marks]'

with-torch: $(INSTALLED)
	$(BIN)/pip install -q -e '.[test-torch]'

test-all: lint with-torch with-marks with-site test test-slow test-sanitized test-settings test-versions test-comparisons

# The full tables, long trainings, the install, the whole site, and every notebook in a browser.
test-slow: with-site
	AUTOGRAD_LAB_REQUIRE_BROWSER=1 AUTOGRAD_LAB_REQUIRE_SITE=1 \
	$(PYTEST) -m slow tests --ignore tests/comparisons --ignore tests/gpu

# The CUDA kernels on the processor, where a sanitizer stops at any stray read or write.
test-sanitized: $(INSTALLED)
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0 $(PYTEST) --dist load --slow tests/gpu --ignore tests/gpu/test_nvrtc.py
	$(PYTEST) --dist load --slow tests/gpu/test_nvrtc.py

# The same tests on a real NVIDIA GPU.
test-gpu: $(INSTALLED)
	$(BIN)/pip install -q -e '.[gpu]'
	AUTOGRAD_LAB_TEST_GPU=1 $(PYTEST) --dist load --slow tests/gpu

# Machine code for a processor without AVX2 or F16C, and then with every narrow array packed.
test-settings: $(INSTALLED)
	AUTOGRAD_LAB_CPU=baseline $(PYTEST) -m "not browser and not slow" tests
	$(PYTEST) --pack-all -m "not browser and not slow" tests

# The newest Python, and the oldest with the oldest NumPy and no llvmlite.
test-versions:
	.ci/other-python 3.13
	.ci/other-python 3.11 --oldest

# What the docs say of PyTorch, JAX, TensorFlow and Keras. Those are large, and get their own venv.
test-comparisons:
	test -x .venv-compare/bin/pip || $(PYTHON) -m venv .venv-compare
	.venv-compare/bin/pip install -q -e '.[compare]'
	AUTOGRAD_LAB_REQUIRE_LIBRARIES=1 .venv-compare/bin/pytest -q -m slow tests/comparisons

bench: with-site
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python benchmarks/run.py

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "autograd_lab needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
