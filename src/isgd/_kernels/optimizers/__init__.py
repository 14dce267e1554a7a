"""The optimizers' steps; start at model.pxi."""

from isgd._kernels import loader

__getattr__ = loader(__name__)
