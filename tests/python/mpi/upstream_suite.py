"""Runs mpi4py's own tests of collectives and messages on three ranks, under `gompi as mpi4py`.

It downloads mpi4py's source package into build/. A case passes if it passes on every rank. The run
fails unless the cases that do not are exactly those of KNOWN. Arguments narrow it to the cases
whose names contain one of them.
"""

import collections
import json
import subprocess
import sys
import tarfile
import tempfile
import unittest
from pathlib import Path

RELEASE, RANKS, CASES = "4.1.2", 3, 450
BUILD = Path(__file__).resolve().parents[3] / "build"
TESTS = BUILD / f"mpi4py-{RELEASE}" / "test"
MODULES = [
    *(f"test_cco_{name}" for name in ("buf", "nb_buf", "vec", "nb_vec", "obj")),
    *("test_p2p_buf", "test_p2p_obj"),
]
KNOWN = {
    "testAlltoallwBottom": "absolute addresses (MPI.BOTTOM)",
    "testConstructor": "handles for compiled MPI code",
    "testCommLock": "mpi4py's private table of locks",
}


def download():
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", BUILD]
    subprocess.run([*command, "--no-binary", "mpi4py", f"mpi4py=={RELEASE}"], check=True)
    with tarfile.open(BUILD / f"mpi4py-{RELEASE}.tar.gz") as package:
        package.extractall(BUILD, filter="data")


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def be_rank(report, *patterns):
    sys.path.insert(0, str(TESTS))
    from mpi4py import MPI

    assert MPI.get_vendor()[0] == "gompi"
    problems = {}
    for case in flatten(unittest.defaultTestLoader.loadTestsFromNames(MODULES)):
        if not patterns or any(pattern in case.id() for pattern in patterns):
            case.run(result := unittest.TestResult())
            texts = [text for _, text in result.errors + result.failures + result.skipped]
            # This also keeps one case's messages from the next one's receives.
            problems[case.id()] = next(filter(None, MPI.COMM_WORLD.allgather(texts[:1])), [])
            if MPI.COMM_WORLD.rank == 0 and case._testMethodName not in KNOWN:
                for text in problems[case.id()]:
                    print(f"{case.id()}: {text}", flush=True)
    if MPI.COMM_WORLD.rank == 0:
        Path(report).write_text(json.dumps(problems))


def main(*patterns):
    if not TESTS.exists():
        download()
    with tempfile.NamedTemporaryFile("r") as report:
        command = BUILD / "gompi"
        launch = [command, "as", "mpi4py", "--", command, "run", "-n", str(RANKS), "--"]
        ranks = [sys.executable, __file__, "--rank", report.name, *patterns]
        subprocess.run([*launch, *ranks], check=True, timeout=1800)
        problems = json.load(report)
    causes = {case: KNOWN.get(case.rpartition(".")[2]) for case in problems}
    failed = collections.Counter(causes[case] for case, texts in problems.items() if texts)
    print(f"{len(problems) - failed.total()} of {len(problems)} cases pass on {RANKS} ranks")
    for cause, count in failed.most_common():
        print(f"{count:5} {cause or 'UNEXPECTED'}")
    if surprises := [case for case in problems if bool(problems[case]) != bool(causes[case])]:
        sys.exit(f"these cases did not end as expected: {', '.join(surprises)}")
    if not problems or (not patterns and len(problems) != CASES):
        sys.exit(f"there should be {CASES} cases")


if __name__ == "__main__":
    be_rank(*sys.argv[2:]) if sys.argv[1:2] == ["--rank"] else main(*sys.argv[1:])
