"""Functions from functions to functions."""
