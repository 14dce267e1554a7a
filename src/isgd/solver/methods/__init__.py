"""One file for each method, and the parts that several share. Start at base.py."""
