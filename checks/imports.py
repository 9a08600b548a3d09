"""Run import-linter on the source with its native modules, which it would not see.

It is given a copy of the package in which each `.pyx` file is a Python file with the same imports.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
IMPORT = re.compile(r"^from undertow\S* c?import (?:\([^)]*\)|.*)", re.MULTILINE)


def main():
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "src/undertow", Path(folder, "undertow"), ignore=shutil.ignore_patterns("*.so", "*.pyc"))
        for native in Path(folder).rglob("*.pyx"):
            text = "".join(path.read_text() for path in (native, native.with_suffix(".pxd")) if path.exists())
            native.with_suffix(".py").write_text("\n".join(IMPORT.findall(text)).replace(" cimport ", " import "))
        command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--no-logo"]
        return subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": folder}).returncode


if __name__ == "__main__":
    sys.exit(main())
