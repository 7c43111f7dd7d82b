VERSION := $(shell cat .python-version)
PYTHON := python$(VERSION)
BIN := .venv/bin
PEERS := .venv-peers
READY := .ready-$(VERSION)
# The second also pins the setuptools that builds the package.
PINNED := PIP_CONSTRAINT=constraints.txt PIP_BUILD_CONSTRAINT=constraints.txt

.PHONY: run test lint bench peers constraints
.PRECIOUS: %/bin/$(PYTHON)

run: .venv/$(READY)
	$(BIN)/tfcore images

test: .venv/$(READY)
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/$(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

bench: .venv/$(READY) peers
	$(PEERS)/bin/python -m benchmarks speed

# The libraries that benchmarks compare with stay out of the environment that is tested.
peers: $(PEERS)/$(READY)

# Pins the newest versions that setup.cfg allows. Run `make lint test` before committing the result.
constraints: | .venv/bin/$(PYTHON)
	$(BIN)/pip install --quiet --dry-run --ignore-installed --report .venv/resolved.json '.[dev,peers]'
	$(BIN)/python .ci/pin.py .venv/resolved.json constraints.txt

.venv/$(READY): EXTRA := dev
$(PEERS)/$(READY): EXTRA := peers
%/$(READY): setup.cfg pyproject.toml constraints.txt | %/bin/$(PYTHON)
	$(PINNED) $*/bin/pip install --quiet --editable '.[$(EXTRA)]'
	touch $@

# Python is run, not just looked up, because a version manager's shim exists even where that version does not.
%/bin/$(PYTHON):
	@if $(PYTHON) -c '' 2>/dev/null; then $(PYTHON) -m venv --clear $* || { rm -rf $*; exit 1; }; \
	elif command -v uv >/dev/null; then uv venv --quiet --clear --seed --python $(VERSION) $*; \
	else echo "tfcore needs Python $(VERSION): install $(PYTHON), or uv (pip install uv), which fetches it." >&2; exit 1; fi
