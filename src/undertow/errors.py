"""The exceptions and warnings that are Undertow's own. Shape, dtype and index errors keep NumPy's classes."""


class GradientError(TypeError):
    """Going on would lose a gradient without anyone noticing."""


class GradientWarning(UserWarning):
    """A derivative is 0 for a reason that the author of the function is unlikely to have meant."""


class FailedRunError(RuntimeError):
    """A value was read that can no longer be computed."""


class CompileWarning(RuntimeWarning):
    """A block could not be compiled and is interpreted instead. Its results are not affected."""


class JitWarning(RuntimeWarning):
    """A function given to `jit` cannot be replayed, and runs normally instead. Its results are not affected."""


class BatchingError(TypeError):
    """One value was asked for where `vmap` has one for each example."""


class DeviceError(RuntimeError):
    """A device was asked for that cannot be used: there is no GPU, or a library for it is missing."""
