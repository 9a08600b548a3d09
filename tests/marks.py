"""The line that a tool should name, found by a comment on it."""

import inspect


def marked(function, mark="here"):
    """The file and number of the one line of `function` that ends in `# mark`."""
    lines, first = inspect.getsourcelines(function)
    (offset,) = (offset for offset, line in enumerate(lines) if line.rstrip().endswith(f"# {mark}"))
    return function.__code__.co_filename, first + offset
