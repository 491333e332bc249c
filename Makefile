PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint
demo: .venv/installed
	$(BIN)/wasn run

test: .venv/installed
	$(BIN)/pytest -n auto

# Needs the dev extra. Types and layers are checked on the wheel, where the folders have their installed names.
lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build
	$(BIN)/pip install --quiet --no-deps --no-compile --target build/installed .
	cd build/installed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache
	cd build/installed && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache --no-logo

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@
