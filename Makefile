COLLECTION ?= SIM-DEMO
CATALOG ?= catalogs/output
EXTRAS ?= $(if $(shell command -v nvidia-smi),gpu)
BIN := .venv/bin

# Values reach the shell through the environment, so that patterns, spaces and quotes stay text.
export COLLECTION CATALOG ARCHIVE CLUSTER

.PHONY: setup reprocess test test-long test-gpu test-cluster lint bench

setup: .venv/installed

.venv/installed: pyproject.toml .python-version
	@PYTHON='$(PYTHON)' sh scripts/create_venv.sh
	@echo 'Installing into .venv, which takes a few minutes' >&2
	@$(BIN)/pip install --quiet --editable '.$(if $(EXTRAS),[$(subst ],,$(subst [,,$(EXTRAS)))])' >&2
	@touch $@

.venv/installed-dev: .venv/installed
	@$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

reprocess: setup
	@$(BIN)/reprocess run "$$COLLECTION" --catalog "$$CATALOG" \
		$(if $(ARCHIVE),--archive "$$ARCHIVE") $(if $(CLUSTER),--cluster "$$CLUSTER") $(ARGS)

# A test that hangs fails, with the stack of every thread.
test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder --max-worker-restart 0 \
		-o faulthandler_timeout=600 -o faulthandler_exit_on_timeout=true $(ARGS)

test-long: .venv/installed-dev
	$(BIN)/pytest -q -m long --ignore tests/pipeline/test_slurm.py $(ARGS)

test-gpu: .venv/installed-dev
	$(BIN)/pytest -q tests/search/cuda/equality.py $(ARGS)

# Needs root, and Debian's slurmd, slurmctld, slurm-client and munge.
test-cluster: .venv/installed-dev
	$(BIN)/pytest -q -m long tests/pipeline/test_slurm.py

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: setup
	$(BIN)/python -m benchmarks.search_speed
	$(BIN)/python -m benchmarks.sensitivity
