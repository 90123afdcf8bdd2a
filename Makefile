PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
FRAMEWORKS := $(VENV)-frameworks

# Tests start hundreds of Python processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-unit test-slow test-faults test-frameworks test-node test-gpu lint docs bench bench-goodput generate

demo: $(VENV)/.installed-demo
	PATH="$(abspath $(BIN)):$$PATH" sh examples/pytorch/demo.sh

# More workers than cores, since most tests of a cluster spend their time waiting.
test: $(VENV)/.installed
	$(BIN)/pytest -n 4 --dist loadfile

test-unit: $(VENV)/.installed-unit
	$(BIN)/pytest -n 2 --dist loadfile --unit

test-slow: $(VENV)/.installed
	$(BIN)/pytest -n 3 --dist loadfile -m slow --ignore tests/faults

# The fault trial runs alone: beside busy tests, its controllers cannot keep a lease of 3 s.
test-faults: $(VENV)/.installed
	$(BIN)/pytest -m slow tests/faults

test-frameworks: $(FRAMEWORKS)/.installed
	$(FRAMEWORKS)/bin/pytest -m frameworks tests/frameworks

test-node: $(VENV)/mpi/.installed
	$(BIN)/pytest -m node --timeout=600 tests/kubelet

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
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks.goodput
	$(BIN)/python -m benchmarks.loud_rank
	$(BIN)/python -m benchmarks.daily_loop
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks $(ARGS)

bench-goodput: $(VENV)/.installed
	$(BIN)/python -m benchmarks.goodput $(ARGS)

generate: $(VENV)/.installed
	for script in scripts/generate_*.py; do $(BIN)/python $$script || exit; done

# Python compiles the few modules that the demo imports, which is far quicker than compiling all.
# Kubernetes downloads beside PyTorch, through a pipe so that two bars do not share the terminal.
# If that fails, the demo tries again and says why.
$(VENV)/.installed-demo: pyproject.toml constraints.txt
	@echo "Step 1 of 3: installing gpujob in $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --no-compile --constraint constraints.txt --editable .
	@echo "Step 2 of 3: installing PyTorch and Kubernetes"
	@$(BIN)/python -c 'import gpujob.local.programs as p; p.ensure_programs()' 2>&1 | cat & \
		$(BIN)/pip install --no-compile --constraint constraints.txt numpy torch && \
		$(BIN)/python -c 'import torch._dynamo' && wait
	@touch $@
	@echo "Step 3 of 3: running the demo"

$(VENV)/.installed-unit: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test-unit]'
	touch $@

$(VENV)/.installed: $(VENV)/.installed-unit
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test,lint]'
	touch $@ $(VENV)/.installed-demo

$(VENV)/.installed-docs: $(VENV)/.installed-unit
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[docs]'
	touch $@

$(FRAMEWORKS)/.installed: pyproject.toml constraints*.txt tests/frameworks/install_mpi.py
	$(PYTHON) -m venv $(FRAMEWORKS)
	$(FRAMEWORKS)/bin/pip install --quiet --constraint constraints.txt \
		--constraint constraints-frameworks.txt --editable '.[test,frameworks]'
	$(FRAMEWORKS)/bin/python tests/frameworks/install_mpi.py
	touch $@

$(VENV)/mpi/.installed: $(VENV)/.installed tests/frameworks/install_mpi.py
	$(BIN)/python tests/frameworks/install_mpi.py
	touch $@
