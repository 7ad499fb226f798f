"""The torch.distributed backend.

A call passes through `operations` (torch's signatures), `runner` (streams and works) and
`tensors` (addresses and copies) on its way to `gompi._core`. `group` has the objects that torch
holds, and `compat` all that depends on torch's version or reaches into its internals.
"""
