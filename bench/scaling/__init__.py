"""The parts of the `scaling` suite."""
