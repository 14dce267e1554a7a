"""Inline parts that all kernels share, and the loops that evaluate or check."""

from isgd._kernels import loader

__getattr__ = loader(__name__)
