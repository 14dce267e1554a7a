"""The parts of the `streams` suite."""
