"""The derivatives of the solution of an ordinary differential equation.

SciPy solves `y' = f(t, y)` on plain numbers. When the parameters, the initial state or the times move, the solution
moves by a *deviation* `z(t)`, which to first order obeys the linear equation `z' = J(t) z + b(t)`. Both `J` and `b` are
known wherever SciPy's solution is, so they are computed at all times in one batch, and the linear equation is solved by
collocation on a mesh of its own, under error control. A result is SciPy's value plus a deviation, whose value is 0 and
whose derivatives are those of the solution.

Reading order:

    ivp, odeint    SciPy's functions, which share `calls` and `problems`; `dense` is `sol.sol`
    trajectories   SciPy's solution, at any time
    fields         `f` at many points, from `pieces`: the graphs of its branches (`traces`, `../modes`, `mapped`)
    switches       the times at which `f` changes branch, and the jump that the deviation makes there
    collocation    the linear equation on a mesh; `large` does the same for many states
    sensitivities  the deviation as an `Array`, on the steps of `meshes`
    readings       the deviation at times that move, with the help of `flows`
    accuracy       what is done where errors would be magnified, as by `spikes`
"""
