# coremltools has native code for these alone, on Linux x86-64 and on macOS.
PYTHON ?= $(shell command -v python3.11 || command -v python3.12 || command -v python3.13 || command -v python3)
VENV ?= .venv
EXTRAS ?= hf,coreai,dev
BIN := $(VENV)/bin
READY := $(VENV)/.installed

.PHONY: demo test test-full lint wheel-check setup

# Build Chinese and Japanese from their starter models, into dist/.
demo: $(READY)
	$(BIN)/vpack build --lang zh --force
	$(BIN)/vpack build --lang ja --force
	$(BIN)/vpack convert dist/zh jintiantianqihenhao
	@echo "Now type on it yourself: $(BIN)/vpack try dist/zh"

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m "not full"

# The tests that are slow by nature: Swift, Core AI, full sizes and pretrained models.
test-full: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m full

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
ifneq ($(shell command -v swift)$(VPACK_REQUIRE_SWIFT),)
	swift format lint --strict --recursive swift tests benchmarks
else
	@echo "Skipped \`swift format lint\`: there is no Swift on PATH."
endif

wheel-check: $(READY)
	tools/check_wheel.sh $(BIN)/python

setup: $(READY)

$(READY): pyproject.toml
	@test -x $(BIN)/python || $(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' || \
		{ echo "vpack needs Python 3.11 to 3.13; install one, or name it with PYTHON=PATH" >&2; exit 2; }
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[$(EXTRAS)]"
	$(BIN)/python -m compileall -q core plugins  # as pip does for all but an editable install
	touch $@
