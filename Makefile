PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PEERS := .venv-peers

.PHONY: run test lint bench peers

run: $(READY)
	$(BIN)/tfcore images

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY) peers
	$(PEERS)/bin/python benchmarks/speed.py

# The libraries that benchmarks compare with stay out of the environment that is tested.
peers: $(PEERS)/.ready

$(PEERS)/.ready: setup.cfg pyproject.toml
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --editable '.[peers]'
	touch $@

$(READY): setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
