# Every target sets up what it needs in .venv. ARGS goes to the program: make serve ARGS="--fsync".

PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
# More workers than two cores, since most tests wait for a timer or another process.
PYTEST := $(BIN)/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

# Directories count too, so that removing a file reinstalls.
SOURCES := $(shell find src/klamm -name __pycache__ -prune -o -print)

# Compiled integers wrap and compiled functions check their arguments' types, so both forms are tested.
ALSO_UNCOMPILED := tests/client/producer/test_accumulator.py tests/client/consumer/test_reader.py \
	tests/net/test_connection.py tests/protocol tests/records tests/broker/log tests/broker/replication tests/fuzz \
	tests/simulation/test_planted_bugs.py

.PHONY: serve test lint format bench simulate fuzz install pins clean

serve: .venv/.klamm
	@exec $(BIN)/klamm serve $(ARGS)

test: install
	$(PYTEST) $(ARGS)
	PYTHONPATH=$(CURDIR)/src $(PYTEST) $(ARGS) $(ALSO_UNCOMPILED)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PYTHONPATH=src $(BIN)/lint-imports

format: .venv/.tools
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

simulate: install
	$(BIN)/python -m tests.simulation $(ARGS)

# Both forms run, whatever the first finds.
fuzz: install
	$(BIN)/python -m tests.fuzz $(ARGS); compiled=$$?; \
	PYTHONPATH=$(CURDIR)/src $(BIN)/python -m tests.fuzz $(ARGS) && exit $$compiled

install: .venv/.klamm .venv/.tools

pins:
	$(PYTHON) -m venv --clear --upgrade-deps .cache/pins
	.cache/pins/bin/pip install --quiet --group dev --editable .
	echo '# Written by `make pins`.' > constraints.txt
	.cache/pins/bin/pip freeze --all --exclude klamm >> constraints.txt

clean:
	rm -rf .venv .cache build dist src/klamm.egg-info

.venv/.pip: constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) install --constraint constraints.txt pip
	touch $@

.venv/.tools: .venv/.pip pyproject.toml
	$(PIP) install --constraint constraints.txt --group dev
	touch $@

# setuptools packs whatever it finds in build/. Old copies of the sources must go; the
# compiled modules may stay as long as setup.py lists the same ones, which saves most of the time.
.venv/.klamm: .venv/.pip pyproject.toml setup.py README.md $(SOURCES)
	@echo "Building Klamm. Compiling takes about a minute."
	@rm -rf src/klamm.egg-info $(if $(filter setup.py .venv/.pip,$?),build)
	@mkdir -p build && find build -name '*.py' -delete
	$(PIP) install --constraint constraints.txt --build-constraint constraints.txt .
	touch $@
