"""From keys and levels to a stream's columns; start at terms.pxi."""

from isgd._kernels import loader

__getattr__ = loader(__name__)
