"""Frames with category columns: the cases, the peers and their timing."""
