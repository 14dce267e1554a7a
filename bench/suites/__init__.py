"""One module per suite, found by name. Each has `run(options) -> Iterator[Row]`.

The first line of a module's docstring is the title of its table.
"""
