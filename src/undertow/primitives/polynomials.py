"""A root of a polynomial, as a function of its coefficients."""

from undertow.ir import Kind, Primitive, Type, Var
from undertow.primitives import elementwise as e
from undertow.primitives.library import same_length


def _root_rule(position: int, g: Var, root: Var, _: Var, *coefficients: Var) -> Var | None:
    if not position:
        return None
    slope = coefficients[-1] * (len(coefficients) - 1)
    for power in range(len(coefficients) - 2, 0, -1):
        slope = slope * root + coefficients[power] * power
    pulled = -e.scale(g, 1 / slope)
    for _power in range(position - 1):
        pulled = e.scale(pulled, root)
    return pulled


def _root_type(root: Type, *coefficients: Type) -> Type:
    return Type((same_length("polynomial_root", root.shape[0], *(c.shape[0] for c in coefficients)),), root.dtype)


# The operands are a root that has been found, which it returns, and at least two coefficients from the constant up.
# Each is a vector, with one element for each polynomial.
polynomial_root = Primitive("polynomial_root", Kind.LIBRARY, lambda root, *_: root.copy(), _root_type, _root_rule)
