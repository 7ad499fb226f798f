raise ImportError("gompi: the stand-in for mpi4py has no mpi4py.futures", name=__name__)
