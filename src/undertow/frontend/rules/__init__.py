"""What takes the place of a function that Python or NumPy never hands over, a file for each family."""

from undertow.frontend.rules import (  # noqa: F401
    collections,
    conversions,
    draws,
    introspection,
    leaving,
    mathematics,
    text,
    wrappers,
)
