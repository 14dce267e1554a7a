"""The reads and passes of `fit`."""

from isgd._kernels import loader

__getattr__ = loader(__name__)
