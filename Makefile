# Each target sets up what it needs. PYTHON names the interpreter: 3.11 or later.
PYTHON ?= python3
PACKAGING = setup.cfg requirements.txt pyproject.toml

.PHONY: demo test test-browser test-peers lint benchmark

demo: .venv/.installed
	.venv/bin/ruda demo

test: .venv/.installed-dev
	.venv/bin/pytest -n 2 -m "not peers and not browser"

# `ruda record` in a headless Chromium or Chrome, from PATH or from RUDA_CHROMIUM.
test-browser: .venv/.installed-dev
	.venv/bin/pytest -m browser

# The comparisons with PyTorch, TensorFlow and ONNX Runtime. They have an environment of their
# own, so that `make test` shows that the main job needs none of the three.
test-peers: .venv-peers/.installed
	.venv-peers/bin/pytest -m peers

# The steps beside PyTorch's and beside their floors, then whole runs from disk. It installs
# nothing, since PYTHON must already have this machine's builds of JAX and PyTorch.
benchmark:
	$(PYTHON) benchmarks/steps.py --architectures resnet18 resnet50
	$(PYTHON) benchmarks/floors.py
	$(PYTHON) benchmarks/end_to_end.py

# mypy cannot follow setup.cfg's package_dir in the checkout, so it reads an installed copy.
lint: .venv/.installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	rm -rf build
	.venv/bin/pip install --quiet --no-deps --no-compile --target build/installed .
	cd build/installed && ../../.venv/bin/mypy --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache -p ruda_jax

.venv/.installed: PROJECT = .
.venv/.installed-dev: PROJECT = .[dev]
.venv-peers/.installed: PROJECT = .[dev,fixations,onnx,torch,tensorflow]
.venv/.installed .venv/.installed-dev .venv-peers/.installed: $(PACKAGING)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable '$(PROJECT)'
	touch $@
