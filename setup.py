"""The native modules. All else about the package is in pyproject.toml."""

import os

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# Without contraction, `a * b + c` rounds twice on every processor, as it does in Python.
FLAGS = [] if os.name == "nt" else ["-O2", "-g0", "-fno-plt", "-ffp-contract=off", "-Wno-sign-compare"]
MODULES = Extension(
    "*",
    ["src/undertow/**/*.pyx"],
    include_dirs=[numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION"), ("NPY_TARGET_VERSION", "NPY_2_0_API_VERSION")],
    extra_compile_args=FLAGS,
)
DIRECTIVES = {"language_level": 3, "auto_pickle": False, "binding": False}

setup(
    # Cython does not notice every change of a .pxd file, and a stale module would have the wrong layout of a class.
    ext_modules=cythonize(
        MODULES, build_dir="build", include_path=["src"], compiler_directives=DIRECTIVES, quiet=True, force=True
    ),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
