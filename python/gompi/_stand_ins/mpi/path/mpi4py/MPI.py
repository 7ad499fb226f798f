"""Makes mpi4py.MPI the module gompi.MPI itself."""

import sys

from gompi import MPI

# With rc.initialize off no rank knows its number yet, and so each says it.
if not MPI.COMM_WORLD or MPI.COMM_WORLD.rank == 0:
    print("gompi: standing in for mpi4py", file=sys.stderr, flush=True)
sys.modules[__name__] = MPI
