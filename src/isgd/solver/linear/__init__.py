"""Solving with a Hessian that is too large to hold as a dense matrix."""
