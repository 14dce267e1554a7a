"""Optimizers: each does exactly its stated update."""
