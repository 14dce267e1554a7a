"""Benchmarks of isgd against its peers. Run `python -m bench --help`."""
