"""Runs PyTorch's own distributed_test.py, from the installed wheel, with gompi on two CPU ranks.

The suite picks its cases by the backend's name. So this takes those that it has for Gloo and the
all_to_all cases that it has for MPI, and starts their groups with gompi. It needs expecttest.
"""

import argparse
import importlib
import multiprocessing
import os
import re
import sys
import unittest

SUITE = "torch.testing._internal.distributed.distributed_test"

QUICK = (
    r"^test_(all_reduce_(sum|coalesced_sum|group_min)|reduce_sum|broadcast|gather|scatter_complex"
    r"|all_gather(_coalesced_simple|_object_subgroup)?|send_recv_any_source|barrier_group"
    r"|batch_isend_irecv_gloo_tags|sparse_all_reduce_sum|DistributedDataParallelCPU"
    r"|all_to_all(_single_unequal_split|_complex))$"
)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match it")
    parser.add_argument("--quick", action="store_true", help="run a case or two of each kind")
    parser.add_argument("--gloo", action="store_true", help="run Gloo instead, to compare")
    return parser.parse_args()


def cases_for(name, backend, wanted):
    """The wanted cases among those that the suite has for the backend called name."""
    os.environ["BACKEND"] = name
    sys.modules.pop(SUITE, None)  # it reads the variable as it is imported
    suite = importlib.import_module(SUITE)
    dist, new_group = suite.dist, suite.dist.new_group
    for backends in suite.DistTestCases.backend_feature.values():
        backends.add(backend)

    def new_group_of_backend(*arguments, **options):
        if options.get("backend") == name:
            options["backend"] = backend
        return new_group(*arguments, **options)

    class Upstream(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        def setUp(self):
            if reason := exception(self._testMethodName, backend):
                self.skipTest(reason)
            super().setUp()
            self._start_processes(multiprocessing.get_context("fork").Process)

        @classmethod
        def _run(cls, *arguments, **options):
            suite.BACKEND, dist.new_group = backend, new_group_of_backend
            super()._run(*arguments, **options)

    return [Upstream(c) for c in unittest.defaultTestLoader.getTestCaseNames(Upstream) if wanted(c)]


def exception(case, backend):
    """Why a case is left out, if it is. docs/pytorch.md lists these."""
    from gompi._torch.compat import BACKEND_IS_SUBCLASSABLE

    if backend == "gompi" and not BACKEND_IS_SUBCLASSABLE and case in GLOO_BY_NAME:
        return "this torch's monitored_barrier refuses every backend but Gloo"
    return None


GLOO_BY_NAME = {"test_monitored_barrier_gloo", "test_monitored_barrier_gloo_subgroup"}


def main():
    arguments = parse_arguments()
    os.environ.update(WORLD_SIZE="2", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
    importlib.import_module("torch._dynamo")  # or each rank with an optimizer imports it anew

    def wanted(case):
        return re.search(arguments.pattern, case) and (re.match(QUICK, case) or not arguments.quick)

    backend = "gloo" if arguments.gloo else "gompi"
    cases = cases_for("gloo", backend, lambda case: wanted(case) and "all_to_all" not in case)
    if not arguments.gloo:
        cases += cases_for("mpi", backend, lambda case: wanted(case) and "all_to_all" in case)
    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(cases))
    failed, skipped = len(result.failures) + len(result.errors), len(result.skipped)
    passed = len(cases) - failed - skipped
    print(f"{backend}: {passed} passed, {failed} failed, {skipped} skipped")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
