"""Fits under an L1 term and a smooth loss, on working sets, several in step."""
