"""The one argument of a block's machine code, which `runtime.runner` fills.

A frame is an array of 64-bit words: those named below, then the address of each input and of each output, and then the
scalars.
"""

# STEP is the step to begin from, and then the one under way. `stopping` explains those after it.
ARENA, HOST, SIZES, STEP, NO_RETURN, STOPPED, WATCHER, TICK, FIRST_INPUT = range(9)
SCALAR_WORDS = 2
# Work, as the compiler counts it, that takes about a millisecond. After so much, Python gets its turn.
TURN_WORK = 20_000_000

# The function of the support library that calls the Python function in the word HOST.
CALL_HOST = "undertow_call_host"
