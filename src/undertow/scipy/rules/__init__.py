"""The rules for SciPy's functions, a module for each subpackage. The table imports each when it is first needed."""
