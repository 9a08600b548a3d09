# Each command makes its own environment, .venv-<extra>, and installs again when the project or a native
# module changes.
PYTHON ?= python3
NATIVE := setup.py $(wildcard src/undertow/*.pyx src/undertow/*/*.pyx src/undertow/*/*/*.pyx src/undertow/*/*.pxd)

.PHONY: test pytest lint docs accuracy fuzz fuzz-loops soak demo bench check-training check-viewer check-memory check-cuda check-gpu clean

test: .venv-test/installed
	@$(MAKE) --jobs=2 --no-print-directory lint pytest

# The tests start many processes, and without cached bytecode each would compile the library's source again.
pytest: .venv-test/installed
	PYTHONDONTWRITEBYTECODE= .venv-test/bin/pytest -n auto --dist worksteal $(ARGS)

lint: .venv-test/installed .venv-test/stubs/numpy
	.venv-test/bin/ruff check
	.venv-test/bin/ruff format --check
	PYTHONPATH=.venv-test/stubs .venv-test/bin/mypy
	PATH=.venv-test/bin:$$PATH cython-lint $(filter-out setup.py,$(NATIVE))
	.venv-test/bin/python checks/imports.py

docs: .venv-test/installed
	.venv-test/bin/python docs/reference.py

accuracy: .venv-test/installed
	.venv-test/bin/python tests/accuracy.py $(ARGS)

fuzz: .venv-test/installed
	OPERATIONS_EXHAUSTIVE=1 .venv-test/bin/pytest -n auto tests/operations/test_table.py
	.venv-test/bin/pytest tests/fuzz/huge_arrays.py
	cd tests && ../.venv-test/bin/python -m fuzz $(ARGS)

fuzz-loops: .venv-test/installed
	cd tests && ../.venv-test/bin/python -m regions $(or $(ARGS),0 1000)

soak: .venv-test/installed
	SOAK=1 .venv-test/bin/pytest tests/faults -k "any_place or 100_000" --capture=no $(ARGS)

demo: .venv-demo/installed
	.venv-demo/bin/python examples/river.py $(ARGS)

bench: .venv-bench/installed
	.venv-bench/bin/python benchmarks/compare.py $(ARGS)

check-training: .venv-training/installed
	.venv-training/bin/pytest checks/test_*.py --verbose --capture=no $(ARGS)

check-viewer: .venv-test/installed
	REQUIRE_CHROMIUM=1 .venv-test/bin/pytest tests/inspect/test_viewer.py $(ARGS)

check-memory: .venv-test/installed
	.venv-test/bin/python checks/sanitized.py $(ARGS)

check-cuda: .venv-simulated/installed
	PYTHONPATH=checks/cuda .venv-simulated/bin/pytest -n auto --dist worksteal -p simulated checks/cuda checks/gpu $(ARGS)

# This one installs nothing: a machine with a GPU may have no network. It needs Cython, setuptools and a C compiler.
check-gpu:
	$(PYTHON) setup.py --quiet build_ext --inplace
	PYTHONPATH=src$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m pytest -n 8 -x checks/gpu $(ARGS)
	PYTHONPATH=src$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) benchmarks/gpu.py

# NumPy's annotations change with every release, so mypy reads those of one, whichever the tests run on.
.venv-test/stubs/numpy: | .venv-test/installed
	PIP_CONSTRAINT= .venv-test/bin/pip install --quiet --disable-pip-version-check --no-compile --no-deps \
		--target $(@D) 'numpy==2.4.*'

.venv-%/installed: pyproject.toml $(NATIVE)
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@

clean:
	rm -rf .venv-test .venv-demo .venv-bench .venv-training .venv-simulated build dist src/undertow/*.so src/undertow/*/*.so src/undertow/*/*/*.so
