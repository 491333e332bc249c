PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test
demo: .venv/installed
	$(BIN)/wasn run

test: .venv/installed
	$(BIN)/pytest -n auto

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@
