"""The solvers of `scipy.sparse.linalg`. `linear` says how each gets its derivatives."""

from undertow.frontend.solvers.sparse import direct, eigenpairs, functions, iterative, least_squares  # noqa: F401
