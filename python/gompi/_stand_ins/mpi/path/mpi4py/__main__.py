from mpi4py.run import main  # type: ignore[import-not-found,unused-ignore]

main()
