"""A pytest plugin that runs another project's tests with all their code rewritten.

    PYTHONPATH=checks/rewriting pytest -p rewritten --pyargs scipy.optimize

Each test runs as the function of a transform that differentiates nothing of it, so its outcome must be what it is
without the plugin. NumPy and SciPy are normally left as they are when given plain values; here they are rewritten too.
"""

import functools

import pytest

import undertow as ut
from undertow.frontend import numerical, operands, reach, twins

reach.of_library = lambda things: None
numerical.ARGUMENTS = set()
operands.ARGUMENTS = set()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    test = item.obj

    @functools.wraps(test)
    def transformed(**fixtures):
        ut.vjp(lambda x: (test(**fixtures), x)[1], 1.0)

    item.obj = transformed
    try:
        return (yield)
    finally:
        item.obj = test


def pytest_terminal_summary(terminalreporter):
    unread = [entry.original for entry in twins._CODES.values() if isinstance(entry.code, str)]
    in_files = [f"{code.co_filename}:{code.co_firstlineno}" for code in unread if code.co_filename[0] != "<"]
    terminalreporter.write_line(
        f"{len(twins._CODES) - len(unread)} functions were rewritten. {len(unread)} had no source, of which "
        f"{len(in_files)} are in files: {', '.join(in_files[:10])}"
    )
