"""`fit`'s solver. Read fit.py, then policy/ and stopping.py, then any of methods/."""
