PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: run quick test lint tables studies figures bench

run: $(INSTALLED)  ## select on SpamBase and attack the result; needs no download
	$(BIN)/robusta train dataset=spambase
	$(BIN)/robusta evaluate dataset=spambase

quick: $(INSTALLED)-test  ## about a minute: the tests that are not marked slow
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m "not slow"

test: $(INSTALLED)-test
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal

lint: $(INSTALLED)-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# DATASETS=spambase,isolet JOBS=4 LAUNCHER=slurm
PLAN = $(if $(DATASETS),datasets=$(DATASETS)) $(if $(JOBS),jobs=$(JOBS)) $(if $(LAUNCHER),launcher=$(LAUNCHER))

tables: $(INSTALLED)  ## the paper's Tables 1 to 10
	$(BIN)/robusta tables studies=draws,training $(PLAN)

studies: $(INSTALLED)  ## all the rest: its figures, proofs, defences and deletion
	$(BIN)/robusta tables $(PLAN)

figures: $(INSTALLED)
	$(BIN)/robusta figures $(PLAN)

# On an idle machine. DATA is a folder of the tables that results/benchmarks/README.md lists.
BENCH ?= audit $(if $(DATA),verdicts published) training commands
audit_WORDS = $(DATA)
verdicts_WORDS = $(DATA)
published_WORDS = $(DATA)

bench: $(INSTALLED)-test $(INSTALLED)-peers  ## BENCH=training ROWS="search fdrop" runs only those
	$(foreach each,$(BENCH),$(BIN)/python scripts/benchmarks/$(each).py $($(each)_WORDS) $(ROWS) &&) true

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# torch and torchvision must come as a matching pair, so one command installs both.
# TORCH_INDEX can name the index of PyTorch's CPU build, which is far smaller.
$(INSTALLED): pyproject.toml | $(BIN)/python
	$(BIN)/pip install $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) torch torchvision
	$(BIN)/pip install -e .
	touch $@

$(INSTALLED)-%: $(INSTALLED)
	$(BIN)/pip install -e ".[$*]"
	touch $@
