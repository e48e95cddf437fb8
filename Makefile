PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
LABEL_STUDIO := .venv-label-studio/empty.sqlite3

.PHONY: run demo test test-quick fuzz benchmark benchmark-editor lint redis-server chromium

# exec lets Ctrl-C and kill reach the command that cleans up.
run: .venv/installed redis-server
	exec $(BIN)/clickmask up $(ARGS)

demo: .venv/installed-dev $(LABEL_STUDIO) redis-server
	exec $(BIN)/python -m scripts.demo $(ARGS)

test: .venv/installed-dev $(LABEL_STUDIO) redis-server chromium
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

test-quick: .venv/installed-dev redis-server
	$(BIN)/pytest -m "not slow" $(ARGS)

fuzz: .venv/installed-dev
	HYPOTHESIS_PROFILE=long $(BIN)/pytest tests/unit/test_fuzz.py $(ARGS)

benchmark: .venv/installed-dev redis-server
	$(BIN)/python -m benchmarks $(ARGS)

benchmark-editor: .venv/installed-dev $(LABEL_STUDIO) redis-server chromium
	$(BIN)/python -m benchmarks.editor

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

redis-server chromium:
	@scripts/install-program.sh $@

$(BIN)/pip: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/installed: .python-version pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .python-version pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	$(BIN)/pip install --no-deps label-studio-ml==1.0.9
	touch $@ .venv/installed

# Label Studio pins many packages, so it gets an environment of its own.
.venv-label-studio/bin/label-studio: .python-version scripts/label-studio.txt
	$(PYTHON) -m venv --clear .venv-label-studio
	.venv-label-studio/bin/pip install --no-deps --requirement scripts/label-studio.txt

$(LABEL_STUDIO): .venv-label-studio/bin/label-studio | .venv/installed-dev
	$(BIN)/python -c "from scripts.services import make_empty_database; make_empty_database()"
