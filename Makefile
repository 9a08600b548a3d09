# Each command makes its own environment, .venv-<extra>, and installs again when pyproject.toml changes.
PYTHON ?= python3

.PHONY: test lint demo bench check-training check-viewer clean

test: lint
	.venv-test/bin/pytest -n auto --dist worksteal $(ARGS)

lint: .venv-test/installed
	.venv-test/bin/ruff check
	.venv-test/bin/ruff format --check
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports

demo: .venv-demo/installed
	.venv-demo/bin/python examples/digits.py $(ARGS)

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/compare.py $(ARGS)

check-training: .venv-training/installed
	.venv-training/bin/pytest checks --verbose --capture=no $(ARGS)

check-viewer: .venv-test/installed
	REQUIRE_CHROMIUM=1 .venv-test/bin/pytest tests/inspect/test_viewer.py $(ARGS)

.venv-%/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@

clean:
	rm -rf .venv-test .venv-demo .venv-bench .venv-training build dist
