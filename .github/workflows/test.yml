name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: Python ${{ matrix.python }}, ${{ matrix.dependencies }} dependencies
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", dependencies: oldest }
          - { python: "3.11", dependencies: newest }
          - { python: "3.12", dependencies: newest }
          - { python: "3.13", dependencies: newest }
          - { python: "3.14", dependencies: newest }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Hold each dependency to the oldest series that pyproject.toml allows
        if: matrix.dependencies == 'oldest'
        shell: python
        run: |
          import os, pathlib, tomllib
          project = tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]
          constraints = pathlib.Path(os.environ["RUNNER_TEMP"], "oldest.txt")
          pandas = [line for line in project["optional-dependencies"]["test"] if line.startswith("pandas")]
          constraints.write_text("".join(line.replace(">=", "==") + ".*\n" for line in project["dependencies"] + pandas))
          with open(os.environ["GITHUB_ENV"], "a") as file:
              print(f"PIP_CONSTRAINT={constraints}", file=file)
      - run: make test
        env:
          REQUIRE_CHROMIUM: "1"

  installs:
    name: The README's example, from the ${{ matrix.source }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { source: wheel, install: pipx run build && pip install dist/*.whl }
          - { source: sdist, install: pipx run build --sdist && pip install dist/*.tar.gz }
          - { source: git URL, install: 'pip install "git+file://$PWD@$GITHUB_SHA"' }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: ${{ matrix.install }}
      - run: |
          sed -n '/^```python$/,/^```$/{/^```/!p}' README.md > "$RUNNER_TEMP/example.py"
          cd "$RUNNER_TEMP" && test -s example.py && python example.py

  wheels:
    name: Wheels for ${{ matrix.system }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, ubuntu-24.04-arm, macos-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: pypa/cibuildwheel@v3.2.1
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.system }}
          path: wheelhouse/*.whl
