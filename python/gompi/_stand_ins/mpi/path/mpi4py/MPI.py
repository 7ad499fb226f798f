"""Makes mpi4py.MPI the module gompi.MPI itself."""

import sys

from gompi import MPI
from gompi._stand_ins.mpi import environment

environment.announce()
sys.modules[__name__] = MPI
