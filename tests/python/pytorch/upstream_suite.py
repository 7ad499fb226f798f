"""Runs PyTorch's own distributed_test.py, from the installed wheel, with gompi on CPU ranks.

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

import torch

from gompi._torch.compat import BACKEND_IS_SUBCLASSABLE

SUITE = "torch.testing._internal.distributed.distributed_test"

QUICK = (
    r"^test_(all_reduce_(sum|coalesced_sum|group_min)|reduce_sum|broadcast|gather|scatter_complex"
    r"|all_gather(_coalesced_simple|_object_subgroup)?|send_recv_any_source|barrier_group"
    r"|batch_isend_irecv_gloo_tags|sparse_all_reduce_sum|DistributedDataParallelCPU"
    r"|all_to_all(_single_unequal_split|_complex))$"
)

GLOO_BY_NAME = {
    "test_monitored_barrier_failure_order",
    "test_monitored_barrier_gloo",
    "test_monitored_barrier_gloo_subgroup",
    "test_monitored_barrier_wait_all_ranks",
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match it")
    parser.add_argument("--quick", action="store_true", help="run a case or two of each kind")
    parser.add_argument("--ranks", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--gloo", action="store_true", help="run Gloo instead, to compare")
    return parser.parse_args()


def cases_for(name, backend, ranks, wanted):
    """The wanted cases among those that the suite has for the backend called name."""
    variables = {"BACKEND": name, "WORLD_SIZE": str(ranks)}
    os.environ.update(variables)
    sys.modules.pop(SUITE, None)  # it reads the variables as it is imported
    suite = importlib.import_module(SUITE)

    def redirected(make_group):
        def make(*arguments, **options):
            if options.get("backend") == name:
                options["backend"] = backend
            return make_group(*arguments, **options)

        return make

    class Upstream(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
        def setUp(self):
            if reason := exception(self._testMethodName, backend):
                self.skipTest(reason)
            os.environ.update(variables)
            super().setUp()
            self._start_processes(multiprocessing.get_context("fork").Process)

        @classmethod
        def _run(cls, rank, case, *arguments, **options):
            sys.modules[SUITE] = suite
            suite.dist.init_process_group = redirected(suite.dist.init_process_group)
            suite.dist.new_group = redirected(suite.dist.new_group)
            if case == "test_get_backend":
                suite.BACKEND = backend
            super()._run(rank, case, *arguments, **options)

    return [Upstream(c) for c in unittest.defaultTestLoader.getTestCaseNames(Upstream) if wanted(c)]


def exception(case, backend):
    """Why a case is left out, if it is. docs/pytorch.md explains these."""
    if backend == "gompi" and not BACKEND_IS_SUBCLASSABLE and case in GLOO_BY_NAME:
        return "this torch's monitored_barrier refuses every backend but Gloo"
    return None


def main():
    arguments = parse_arguments()
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)
    importlib.import_module("torch._dynamo")  # or each rank with an optimizer imports it anew

    def wanted(case):
        return re.search(arguments.pattern, case) and (re.match(QUICK, case) or not arguments.quick)

    backend = "gloo" if arguments.gloo else "gompi"
    ranks = arguments.ranks
    cases = cases_for("gloo", backend, ranks, lambda c: wanted(c) and "all_to_all" not in c)
    if not arguments.gloo:
        ranks = max(ranks, 3)  # these cases do not check that they have enough
        cases += cases_for("mpi", backend, ranks, lambda c: wanted(c) and "all_to_all" in c)
    result = unittest.TextTestRunner(verbosity=2).run(unittest.TestSuite(cases))
    failed, skipped = len(result.failures) + len(result.errors), len(result.skipped)
    passed = len(cases) - failed - skipped
    print(f"{backend}: {passed} passed, {failed} failed, {skipped} skipped")
    return 0 if passed and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
