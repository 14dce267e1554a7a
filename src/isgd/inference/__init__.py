"""Robust standard errors. Nothing here imports scikit-learn."""
