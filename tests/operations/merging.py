"""Several rows as one, for functions that take the same path through the compiler: only the first is then compiled."""

from operations.table import Call, Row


def merged(name: str, *rows: Row) -> Row:
    """The first argument of each call names the row that it came from."""
    by_name = {entry.name: entry.function for entry in rows}
    (order,) = {entry.order for entry in rows}
    assert len(by_name) == len(rows)

    def function(chosen, *arguments, **keywords):
        try:
            return by_name[chosen](*arguments, **keywords)
        except Exception as error:
            error.add_note(f"In {chosen}.")
            raise

    calls = [Call((entry.name, *sample.arguments), sample.keywords) for entry in rows for sample in entry.calls]
    covers = tuple(covered for entry in rows for covered in entry.covers)
    return Row(name, function, calls, order, max(entry.tolerance for entry in rows), covers, rows[0].maps)
