"""`scipy.interpolate`. Its kernels change between versions, so the rules replace the methods and functions above them.

| File | What it has |
|---|---|
| `instances` | Reading and making SciPy's objects, which may hold `Array`s |
| `bases`, `fitting` | A B-spline's values from its coefficients, and its coefficients from data |
| `polynomials`, `splines`, `fitpack` | The rules for `PPoly`, for `BSpline` and for FITPACK's splines |
| `cubics`, `tables`, `grids` | Those for making a `CubicSpline`, for `interp1d` and for `RegularGridInterpolator` |

What SciPy writes in Python on top of these needs no rule, such as the constructor of `interp1d`. For
arguments that SciPy rejects the rules step aside, so that the error is SciPy's.
"""

from undertow.scipy.rules.interpolate import cubics, fitpack, grids, polynomials, splines, tables  # noqa: F401
