"""`fit`'s solver. Read fit.py, then policy.py and stopping.py, then any of methods/."""
