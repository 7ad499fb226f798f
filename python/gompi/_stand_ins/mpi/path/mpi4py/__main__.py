"""`python -m mpi4py`, which programs use so that one rank's exception ends the job.

gompi always tells the peers of a rank that has left, so this only runs the program.
"""

import os
import sys

# The interpreter's own options come before "-m mpi4py", which may also be one word.
options = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
if options[-1:] == ["-m"]:
    options.pop()
os.execv(sys.executable, [sys.executable, *options, *sys.argv[1:]])
