raise ImportError("gompi: the stand-in for mpi4py has no mpi4py.util", name=__name__)
