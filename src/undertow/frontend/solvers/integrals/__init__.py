"""The derivatives of integrals.

The value is SciPy's. The derivative is that of a Gauss rule, a weighted sum of the integrand's values, on panels that
are refined until the integrand's *derivatives* are integrated to the tolerance too.

Reading order:

    quadpack     SciPy's functions
    integral     Limits, and the points at which the integrand jumps
    panels       The adaptive rule, with `tails` for a singular end
    samples      The integrand at many points, with the derivatives that steer the rule
    breaks       Where the integrand is not smooth, and how that place moves
"""
