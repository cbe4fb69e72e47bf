PYTHON ?= python3
BIN = .venv/bin
KILLS ?= 2000
BOXES ?= 300
# Tests spend half their time waiting for servers and timeouts.
WORKERS ?= $(shell echo $$((2 * $$(nproc))))

.PHONY: run test soak image lint bench torture

# With no ROOT, the demo.
run: .venv/.product
	$(BIN)/gclane $(if $(ROOT),serve "$(ROOT)",demo)

test: .venv/.tools
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m 'not soak and not image' $(ARGS)

soak: .venv/.tools
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m soak $(ARGS)

image: .venv/.tools
	store=$$(mktemp -d) && trap 'rm -rf "$$store"' EXIT && chmod 755 "$$store" && .ci/image "$$store" \
		&& GCLANE_TEST_IMAGES="$$store" $(BIN)/pytest -m image tests/install

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports --no-cache

bench: .venv/.tools
	$(BIN)/python -m benchmarks $(ARGS)

torture: .venv/.tools
	GCLANE_TEST_BOXES=$(BOXES) GCLANE_TEST_KILLS=$(KILLS) $(BIN)/pytest -n $(WORKERS) --timeout 0 -rP tests/model tests/torture

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gclane needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.tools: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/.product
