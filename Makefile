PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
WHEEL_PYTHON_VERSION ?= 3.15
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL := pip install --quiet --disable-pip-version-check

.PHONY: demo test test-sklearn test-wheel lint docs bench gpu-check

demo: $(VENV)/installed-demo
	$(BIN)/python -m examples.demo

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n auto $(ARGS)

# The installed scikit-learn's tree and ensemble tests, against exactree's classes.
test-sklearn: $(VENV)/installed-test
	$(BIN)/python -m pytest -c tests/sklearn_suite/pytest.ini --rootdir . -n auto $(ARGS)

# The test extra does not install on the latest Python, so the wheel is checked there without it.
test-wheel: $(VENV)/installed-test
	set -e; directory=$$(mktemp -d); trap 'rm -rf "$$directory"' EXIT; \
	$(BIN)/python -m hatchling build --target wheel --directory "$$directory"; \
	scripts/create-venv $(WHEEL_PYTHON_VERSION) "$$directory/venv"; \
	cd "$$directory"; \
	venv/bin/python -m $(PIP_INSTALL) ./*.whl; \
	venv/bin/exactree info; \
	venv/bin/python -I "$(CURDIR)/scripts/check_installation.py"

# mypy reads the types of the libraries that the tests install.
lint: $(VENV)/installed-lint $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual and the API reference. Any warning, such as a broken link, fails the build.
docs: $(VENV)/installed-docs
	rm -rf build/docs docs/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/docs
	@echo "Open build/docs/README.html"

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

# This target installs nothing: PYTHON must have CuPy and pytest. See docs/gpu.md.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(ARGS)

# One stamp for each extra in pyproject.toml, so that a target installs only what it needs.
$(VENV)/installed-%: pyproject.toml | $(BIN)/python$(PYTHON_VERSION)
	@echo "Installing .[$*] into $(VENV), which may take a few minutes"
	@$(BIN)/python -m $(PIP_INSTALL) --editable '.[$*]'
	@touch $@

$(BIN)/python$(PYTHON_VERSION):
	scripts/create-venv $(PYTHON_VERSION) $(VENV)
