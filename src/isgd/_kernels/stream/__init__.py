"""The estimators' `partial_fit`; start at state.pxd."""

from isgd._kernels import loader

__getattr__ = loader(__name__)
