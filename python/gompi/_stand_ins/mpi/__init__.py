"""mpi4py's interface on the array API. Programs use it through gompi/MPI.py.

A communicator is a gompi group. `buffers` turns mpi4py's buffer arguments into arrays, each method
makes the matching call on them, and `fast_path` does both in C for the usual calls.
"""
