"""The derivatives of roots, minima and fits.

Reading order: `equations` differentiates the root of any system, and `minima` turns a minimum into one. `roots`,
`minimisers`, `fits` and `elementwise` say what each of SciPy's functions takes and returns.
"""
