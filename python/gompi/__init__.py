"""Collective communication for arrays, and the "gompi" backend of torch.distributed."""

from gompi._errors import Error

__all__ = ["Error"]
