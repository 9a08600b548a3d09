"""Three of the loops rewritten in C++ for Enzyme, beside Undertow on the Python as it is: `python enzyme.py`.

It needs the package `enzyme-ad`, which compiles C++ inside a JAX function. A time is the best over some seconds, for
the value and the gradient, and the two gradients must agree.
"""

import inspect

import jax
import numpy as np
from enzyme_ad.jax import cpp_call

import undertow as ut
from loops import LOOPS, milliseconds

jax.config.update("jax_enable_x64", True)

# For each loop: the name of the data that it captures, and the body.
REWRITTEN = {
    "garch": (
        "returns",
        """
        double variance = 1, total = 0;
        for (int t = 1; t < 5000; t++) {
            double shock = data[t - 1] - x[0], now = data[t] - x[0];
            variance = x[1] + x[2] * shock * shock + x[3] * variance;
            total += __builtin_log(variance) + now * now / variance;
        }
        out[0] = 0.5 * total;
        """,
    ),
    "warping": (
        "template",
        """
        double table[81][81];
        for (int i = 0; i < 81; i++) table[i][0] = table[0][i] = i ? 1e6 : 0;
        for (int i = 0; i < 80; i++) for (int j = 0; j < 80; j++) {
            double a = table[i][j], b = table[i + 1][j], c = table[i][j + 1], gap = x[i] - data[j];
            double low = b < a ? b : a;
            low = c < low ? c : low;
            double sum = __builtin_exp(low - a) + __builtin_exp(low - b) + __builtin_exp(low - c);
            table[i + 1][j + 1] = gap * gap + low - __builtin_log(sum);
        }
        out[0] = table[80][80];
        """,
    ),
    "pair_energy": (
        "box",
        """
        double energy = 0, box = data[0];
        for (int i = 0; i < 125; i++) for (int j = 0; j < i; j++) {
            double r2 = 0;
            for (int k = 0; k < 3; k++) {
                double d = x[3 * i + k] - x[3 * j + k];
                d -= box * __builtin_rint(d / box);
                r2 += d * d;
            }
            if (r2 > 4.5) continue;
            double third = 1 / (r2 * r2 * r2);
            energy += 4 * (third * third - third);
        }
        out[0] = energy;
        """,
    ),
}


def enzymes(body, data, size):
    arguments = f"const enzyme::tensor<double, {size}>& x, const enzyme::tensor<double, {data.size}>& data"
    source = f"void f(enzyme::tensor<double, 1>& out, {arguments}) {{ {body} }}"
    result = [jax.core.ShapedArray([1], np.float64)]
    step = jax.jit(jax.value_and_grad(lambda x: cpp_call(x, data, out_shapes=result, source=source, fn="f")[0][0]))
    return lambda x: jax.block_until_ready(step(x))


print("| Loop | Enzyme, ms | Undertow, ms |\n|---|--:|--:|")
for name, (captured, body) in REWRITTEN.items():
    f, x = LOOPS[name](np.random.default_rng(0), lambda function: function)
    data = np.ravel(inspect.getclosurevars(f).nonlocals[captured])
    theirs, ours, flat = enzymes(body, data, x.size), ut.value_and_grad(f), jax.numpy.ravel(x)
    np.testing.assert_allclose(theirs(flat)[1], ours(x)[1].ravel(), rtol=1e-7, atol=1e-9)
    print(f"| {name} | {milliseconds(theirs, flat, 2)[1]:.2g} | {milliseconds(ours, x, 2)[1]:.2g} |", flush=True)
