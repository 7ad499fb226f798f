"""gompi as the process group of a torchft Manager. Importing this needs torchft."""

from __future__ import annotations

import torch
from torch._C._distributed_c10d import Store
from torchft.process_group import ProcessGroupWrapper

from gompi._torch.reconfigure import retire
from gompi.torch import ProcessGroup

__all__ = ["ProcessGroupGompi"]


class ProcessGroupGompi(ProcessGroupWrapper):  # type: ignore[misc]
    """Takes the place of torchft's ProcessGroupGloo or ProcessGroupNCCL, with their arguments."""

    _pg: ProcessGroup | None

    def _create_pg(self, store: Store, rank: int, world_size: int) -> ProcessGroup:
        return ProcessGroup(store, rank, world_size, self._timeout)

    def getBackendName(self) -> str:
        return "torchft-gompi"

    def errored(self) -> Exception | None:
        """Tells of a call on CUDA tensors that failed after it was enqueued."""
        group = self._pg
        if group is None:
            return None
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.current_stream().synchronize()
        return group._runner.group.error()

    def abort(self, errored: bool = True) -> None:
        if not errored:  # The quorum has changed.
            self.shutdown()
        super().abort(errored)

    def shutdown(self) -> None:
        group, self._pg = self._pg, None
        if group is not None:
            retire(group._runner)
