PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FRAMEWORKS := $(VENV)-frameworks
# `PIP="uv pip"` is several times as quick. `$(call pip,FOLDER)` runs it for that environment.
PIP ?= pip
pip = VIRTUAL_ENV="$(abspath $1)" PATH="$(abspath $1)/bin:$$PATH" $(PIP)
# Compiling all that is installed would take minutes, and little of it is ever imported.
INSTALL := install --quiet --no-compile --constraint constraints.txt

# Tests start hundreds of Python processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-unit test-slow test-faults test-frameworks test-node test-gpu lint docs bench bench-all bench-goodput generate

demo: $(VENV)/.installed-demo
	PATH="$(abspath $(BIN)):$$PATH" sh examples/pytorch/demo.sh

# More workers than cores, since most tests of a cluster spend their time waiting.
test: $(VENV)/.installed
	$(BIN)/pytest -n 4 --dist loadfile

test-unit: $(VENV)/.installed-unit
	$(BIN)/pytest -n 2 --dist loadfile --unit

test-slow: $(VENV)/.installed
	$(BIN)/pytest -n 3 --dist loadfile -m slow --ignore tests/faults

# The fault trial runs beside no other test: among busy ones, its controllers cannot keep a lease of 3 s.
test-faults: $(VENV)/.installed
	$(BIN)/pytest -m slow tests/faults

test-frameworks: $(FRAMEWORKS)/.installed
	$(FRAMEWORKS)/bin/pytest -n 2 --dist worksteal -m frameworks tests/frameworks

test-node: $(VENV)/mpi/.installed
	$(BIN)/pytest -n 2 --dist loadgroup -m node --timeout=600 tests/kubelet

# Installs nothing, so that it runs without a network. PYTHON must have a CUDA build of PyTorch.
test-gpu:
	PYTHONPATH="src$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m tests.gpu.checks

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-docs
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks.targets $(ARGS)

bench-all: $(VENV)/.installed
	$(call pip,$(VENV)) $(INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks.goodput
	$(BIN)/python -m benchmarks.loud_rank
	$(BIN)/python -m benchmarks.heartbeats
	$(BIN)/python -m benchmarks.gpu_time
	$(BIN)/python -m benchmarks.slow_rank
	$(BIN)/python -m benchmarks.history
	$(BIN)/python -m benchmarks.daily_loop
	$(BIN)/python -m benchmarks.new_code
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.dashboard
	$(BIN)/python -m benchmarks $(ARGS)

bench-goodput: $(VENV)/.installed
	$(BIN)/python -m benchmarks.goodput $(ARGS)

generate: $(VENV)/.installed
	for script in scripts/generate_*.py; do $(BIN)/python $$script || exit; done

# An environment is made only once, since a second Python would mix its files with the first's.
%/pyvenv.cfg:
	@$(PYTHON) -m venv $*

$(VENV)/.installed-demo: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	@echo "Installing gpujob, PyTorch and Kubernetes for the demo (first run only)"
	$(DEMO_INSTALL) --progress-bar off --editable .
	@$(MAKE) --jobs=2 --no-print-directory demo-kubernetes demo-pytorch
	@touch $@

# The demo's two large downloads run side by side, and only one draws bars. pip compiles nothing, since the
# demo imports a small part of what it installs.
.PHONY: demo-kubernetes demo-pytorch
DEMO_INSTALL := $(BIN)/pip install --no-compile --no-warn-conflicts --constraint constraints.txt

# If the download fails, the demo tries again and says why.
demo-kubernetes:
	$(BIN)/python -c 'import gpujob.local.programs as p; p.ensure_programs()' 2>&1 | cat

# The import compiles PyTorch once, which each of the pods would otherwise do.
demo-pytorch:
	$(DEMO_INSTALL) numpy torch
	$(BIN)/python -c 'import torch._dynamo'

$(VENV)/.installed-unit: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(call pip,$(VENV)) $(INSTALL) --editable '.[test-unit]'
	touch $@

$(VENV)/.installed: $(VENV)/.installed-unit
	$(call pip,$(VENV)) $(INSTALL) --editable '.[test,lint]'
	cp tests/support/*.pth $(VENV)/lib/python3.*/site-packages
	@# Some pods cannot write here, and each of them would compile PyTorch again.
	$(BIN)/python -c 'import torch._dynamo, torch.distributed.run'
	touch $@ $(VENV)/.installed-demo

$(VENV)/.installed-docs: $(VENV)/.installed-unit
	$(call pip,$(VENV)) $(INSTALL) --editable '.[docs]'
	touch $@

$(FRAMEWORKS)/.installed: pyproject.toml constraints*.txt tests/frameworks/install_mpi.py | $(FRAMEWORKS)/pyvenv.cfg
	$(call pip,$(FRAMEWORKS)) $(INSTALL) --constraint constraints-frameworks.txt --editable '.[test,frameworks]'
	@# No test uses SciPy, and each rank of Lightning or Transformers would import it for a second.
	$(call pip,$(FRAMEWORKS)) uninstall --quiet --yes scipy
	cp tests/support/*.pth $(FRAMEWORKS)/lib/python3.*/site-packages
	$(FRAMEWORKS)/bin/python tests/frameworks/install_mpi.py
	$(FRAMEWORKS)/bin/python tests/frameworks/warm_up.py
	touch $@

$(VENV)/mpi/.installed: $(VENV)/.installed tests/frameworks/install_mpi.py
	$(BIN)/python tests/frameworks/install_mpi.py
	touch $@
