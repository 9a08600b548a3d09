"""Run tests with the native modules built for AddressSanitizer, in a copy of the project. It needs GCC.

python checks/sanitized.py [ARGUMENTS FOR PYTEST]
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
TESTS = [
    "tests/recording",
    "tests/runtime",
    "tests/frontend",
    "tests/transforms",
    "tests/regions",
    "tests/faults/test_lost_values.py",
]
# Freelists would hide a use after free, as Python's own allocator would.
FLAGS = "-fsanitize=address -fno-omit-frame-pointer -DCYTHON_USE_FREELISTS=0"


def main(arguments):
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(ROOT, Path(folder, "project"), ignore=shutil.ignore_patterns(".*", "build", "*.so"))
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", f"{folder}/site", copy]
        subprocess.run(install, env=os.environ | {"CFLAGS": FLAGS, "LDFLAGS": FLAGS}, check=True)
        libraries = [
            subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
            for name in ("libasan.so", "libstdc++.so")
        ]
        settings = {
            "PYTHONPATH": f"{folder}/site",
            "PYTHONMALLOC": "malloc",
            "LD_PRELOAD": " ".join(libraries),
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",  # Python frees little at its exit
        }
        command = [sys.executable, "-m", "pytest", "-q", "--capture=sys", "-n", "auto", *(arguments or TESTS)]
        return subprocess.run(command, cwd=copy, env=os.environ | settings).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
