"""The derivatives of roots, minima and fits.

Reading order: `equations` differentiates the root of any system, with `inverses`, and `minima` turns a minimum into
one. `roots`, `minimisers`, `fits` and `elementwise` say what each of SciPy's functions takes and returns.
"""
