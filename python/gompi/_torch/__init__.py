"""The torch.distributed backend.

A collective passes through `operations` (torch's signatures), `runner` (streams and works) and
`tensors` (addresses and copies) on its way to `gompi._core`. The commonest calls on dense tensors
go from `fast_paths` straight to the runner, and sends and receives go through `transfers`.
`ordering` keeps calls that share memory in order, and `dispatch` shows calls to dispatch modes
and tensor subclasses. `group` has the objects that torch holds, and `compat` has all that depends
on torch's version or reaches into its internals.
"""
