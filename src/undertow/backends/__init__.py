"""What runs a graph: the NumPy interpreter, and machine code for the CPU."""
