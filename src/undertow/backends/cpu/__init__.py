"""Machine code for the CPU, through LLVM.

A schedule becomes one module (`blocks`), with a function for each nest (`nests`, `arithmetic`, `transcendental`) and
calls for the rest (`products`, `routines`). It calls a small support library that is generated too: `gemm`, `workers`,
`allocator` and `stopping`. All of it is written with `assembler`, and `linker` turns the text into code. `plans` binds
that code to sizes, and `frames` says how it is called.
"""
