"""autograd's operators. Most take `(fun, argnum=0)`, and a list or tuple as `argnum` gives a tuple of derivatives."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import undertow as ut
from undertow import checkpoint, frontend
from undertow.autograd import core
from undertow.autograd.core import rebinding
from undertow.autograd.spaces import vspace
from undertow.autograd.wrap_util import unary_to_nary
from undertow.transforms import trees

__all__ = [
    "checkpoint",
    "deriv",
    "elementwise_grad",
    "grad",
    "grad_and_aux",
    "grad_named",
    "hessian",
    "hessian_tensor_product",
    "hessian_vector_product",
    "holomorphic_grad",
    "jacobian",
    "make_ggnvp",
    "make_hvp",
    "make_jvp",
    "make_jvp_reversemode",
    "make_vjp",
    "multigrad_dict",
    "tensor_jacobian_product",
    "value_and_grad",
    "vector_jacobian_product",
]

Function: TypeAlias = Callable[..., Any]

make_vjp = unary_to_nary(core.make_vjp)
make_jvp = unary_to_nary(core.make_jvp)


def _total(result: Any) -> Any:
    """The sum of all the numbers in a nest, whose gradient is the pullback of ones."""
    if isinstance(result, ut.Array):
        return result.sum() if result.shape else result
    return sum(map(np.sum, trees.flatten(result)[0]))


def _one_number(name: str, result: Any) -> Any:
    """autograd takes any nest that holds one real number for a scalar."""
    if isinstance(result, ut.Array) and not result.shape and result.dtype.kind == "f":
        return result
    space = vspace(result)
    if space.size != 1 or getattr(space, "dtype", None) == np.bool_:
        raise TypeError(
            f"{name}: the function must return one real number, got {space}. Use jacobian for an array, "
            "elementwise_grad for its sum, or holomorphic_grad for a complex number."
        )
    return _total(result)


@unary_to_nary
def grad(fun: Function, x: Any) -> Any:
    """The gradient of a function that returns one real number."""
    return ut.grad(rebinding(lambda x: _one_number("grad", fun(x))))(x)


@unary_to_nary
def value_and_grad(fun: Function, x: Any) -> Any:
    """As `grad`, but the result is `(value, gradient)`."""

    def with_value(x: Any) -> Any:
        value = fun(x)
        return _one_number("value_and_grad", value), value

    return ut.grad(rebinding(with_value), has_aux=True)(x)[::-1]


@unary_to_nary
def grad_and_aux(fun: Function, x: Any) -> Any:
    """For a function that returns `(value, aux)`: `(gradient, aux)`."""

    def summed(x: Any) -> Any:
        value, aux = fun(x)
        return _total(value), aux

    return ut.grad(rebinding(summed), has_aux=True)(x)


@unary_to_nary
def elementwise_grad(fun: Function, x: Any) -> Any:
    """The gradient of the sum of a real result: for a function that works element by element, each derivative."""
    return ut.grad(rebinding(lambda x: _total(fun(x))))(x)


@unary_to_nary
def holomorphic_grad(fun: Function, x: Any) -> Any:
    """The complex derivative of a holomorphic function that returns one number."""
    if not vspace(x).iscomplex:
        warnings.warn("holomorphic_grad: the argument is real, so the imaginary part is left out.", stacklevel=3)
    return grad(lambda x: np.real(fun(x)))(x)


@unary_to_nary
def deriv(fun: Function, x: Any) -> Any:
    """The derivative along a tangent of ones, in forward mode."""
    return core.make_jvp(fun, x)(vspace(x).ones())[1]


@unary_to_nary
def jacobian(fun: Function, x: Any) -> Any:
    """The Jacobian, with the result's axes before the argument's."""
    return ut.jacobian(rebinding(fun))(x)


@unary_to_nary
def hessian(fun: Function, x: Any) -> Any:
    """The Jacobian of the Jacobian."""
    return ut.hessian(rebinding(fun))(x)


def grad_named(fun: Function, argname: str) -> Function:
    """`grad` for the positional argument of that name."""
    return grad(fun, inspect.getfullargspec(fun).args.index(argname))


def multigrad_dict(fun: Function) -> Function:
    """The gradients for all the arguments, in a dict by name."""
    signature = inspect.signature(fun)

    def of_dict(arguments: Any) -> Any:
        bound = inspect.BoundArguments(signature, arguments)
        return frontend.inside(fun)(*bound.args, **bound.kwargs)

    def gradients(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return grad(of_dict)(bound.arguments)

    return gradients


@unary_to_nary
def make_hvp(fun: Function, x: Any) -> Any:
    """A function that multiplies by the Hessian at `x`, and the gradient there."""
    return core.make_vjp(grad(fun), x)


def hessian_tensor_product(fun: Function, argnum: int = 0) -> Function:
    """A function of `(*args, tensor)` that contracts the Hessian with `tensor`."""
    gradient = grad(fun, argnum)
    return grad(lambda *args, **kwargs: np.sum(gradient(*args[:-1], **kwargs) * args[-1]), argnum)


def tensor_jacobian_product(fun: Function, argnum: int = 0) -> Function:
    """A function of `(*args, tensor)` that contracts `tensor` with the Jacobian's leading axes."""
    return jacobian(
        lambda *args, **kwargs: np.tensordot(args[-1], frontend.inside(fun)(*args[:-1], **kwargs), np.ndim(args[-1])),
        argnum,
    )


hessian_vector_product = hessian_tensor_product
vector_jacobian_product = tensor_jacobian_product


def _transpose(pullback: Function, result: Any) -> Function:
    return core.make_vjp(pullback, vspace(result).zeros())[0]


@unary_to_nary
def make_jvp_reversemode(fun: Function, x: Any) -> Any:
    """A function from a tangent of `x` to that of the result. It calls `fun` once, and uses reverse rules alone."""
    return _transpose(*core.make_vjp(fun, x))


def make_ggnvp(f: Function, g: Function = lambda y: np.sum(y**2, axis=-1) / 2, f_argnum: int = 0) -> Function:
    """From the arguments of `f` to a function that multiplies by the Gauss-Newton matrix of the loss `g(f(...))`."""

    def ggnvp(f: Function, x: Any) -> Function:
        pullback, y = core.make_vjp(f, x)
        push_forward, curvature = _transpose(pullback, y), make_hvp(g)(y)[0]
        return lambda v: pullback(curvature(push_forward(v)))

    return unary_to_nary(ggnvp)(f, f_argnum)
