"""Rows that run through the front end."""

from operations.table import row
from undertow.frontend import calls, contents, scope


def program(name, function, *samples, **options):
    """A row for what only rewritten code can give `Array`s to: a class, or a function whose kernel has the rule."""

    def rewritten(*arguments):
        if not contents.has_arrays(arguments):
            return function(*arguments)
        return scope.within(lambda: contents.resolved(calls.inside(function)(*arguments)))

    return row(rewritten, *samples, name=name, **options)
