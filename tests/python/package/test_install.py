"""gompi can be installed, or imported from Go, away from the checkout."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from ranks import ROOT, run_command

pytestmark = pytest.mark.skipif(not shutil.which("go"), reason="building needs Go")

CLEAN = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

ARRAY_JOB = """
import array, importlib.util, sys
import gompi

assert gompi.__file__.startswith(sys.prefix) and not importlib.util.find_spec("numpy")
with gompi.init() as g:
    x = array.array("d", [g.rank + 1, 10])
    g.all_reduce(x)
    print("sum", *x)
"""

TORCH_JOB = """
import copy, sys
import torch
import torch.distributed as dist

dist.init_process_group(backend="gompi")
assert sys.modules["gompi"].__file__.startswith(sys.prefix)
torch.manual_seed(0)
alone, batch = torch.nn.Linear(4, 2), torch.randn(2, 8, 4)
shared = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone))
for model, inputs in ((alone, batch), (shared, batch[dist.get_rank()])):
    for _ in range(3):
        model.zero_grad()
        model(inputs).square().mean().backward()
        for weight in model.parameters():
            weight.data -= 0.1 * weight.grad
torch.testing.assert_close(shared.module.weight, alone.weight)
dist.destroy_process_group()
print("trained")
"""

GO_JOB = """
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/gompi/gompi/pg"
)

func main() {
	ctx := context.Background()
	g, err := pg.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	defer g.Close()
	xs := []int{g.Rank() + 1, 10}
	if err := pg.AllReduce(ctx, g, xs, pg.Sum); err != nil {
		log.Fatal(err)
	}
	fmt.Println(xs)
}
"""


def shell(*command, cwd=None, env=CLEAN):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the files in the work tree, committed or not."""
    directory = tmp_path_factory.mktemp("repository")
    listed = shell("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, directory / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        shell("git", *command, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def dist(repository, tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    pytest.importorskip("build")
    pytest.importorskip("hatchling")
    directory = tmp_path_factory.mktemp("dist")
    shell(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, repository)
    return directory


def install_and_run(requirement, directory, env):
    home = directory / "env"
    python = home / "bin/python"
    shell(sys.executable, "-m", "venv", "--without-pip", home)
    shell(sys.executable, "-m", "pip", "--python", python, "install", requirement, env=env)

    launch = [home / "bin/gompi", "run", "-n", "2", "--", python, "-c"]
    assert shell(*launch, ARRAY_JOB, cwd=directory).count("sum 3.0 20.0") == 2
    settings = shell(home / "bin/gompi", "as", "nccl", cwd=directory)
    assert f"LD_PRELOAD={next(home.glob('lib/*/site-packages/gompi/libnccl.so.2'))}" in settings

    # Reusing the installed torch saves a download. The .pth files beside it are not followed.
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        pytest.skip("the array job ran, but there is no torch for the other")
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(torch.origin).parents[1]))
    assert shell(*launch, TORCH_JOB, cwd=directory).count("trained") == 2


def test_what_the_distributions_hold(dist):
    (wheel,), (sdist,) = dist.glob("*.whl"), dist.glob("*.tar.gz")
    assert re.fullmatch(r"gompi-[\d.]+-py3-none-manylinux_2_\d+_\w+\.whl", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        assert {"gompi/libgompi.so", "gompi/gompi.h", "gompi/py.typed"} <= set(archive.namelist())
        names = ("gompi/libgompi.so", "gompi/libnccl.so.2")
        libraries = [archive.extract(name, dist / "unpacked") for name in names]
    needed = re.findall(r"GLIBC_2\.(\d+)", shell("readelf", "--version-info", *libraries))
    assert max(map(int, needed)) <= int(wheel.name.split("_")[2])
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if name.endswith((".so", ".so.2"))]


def test_the_wheel_needs_no_go(dist, tmp_path):
    (wheel,) = dist.glob("*.whl")
    install_and_run(wheel, tmp_path, {**CLEAN, "PATH": str(tmp_path)})


def test_the_git_url(repository, tmp_path):
    install_and_run(f"git+{repository.as_uri()}", tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [({"PATH": "/nowhere"}, "install Go"), ({"CC": "no-such-compiler"}, "install gcc")],
)
def test_a_missing_tool_gets_a_one_line_remedy(repository, tmp_path, changes, remedy):
    pytest.importorskip("hatchling")
    build = f"import hatchling.build; hatchling.build.build_wheel({str(tmp_path)!r})"
    done = subprocess.run(
        [sys.executable, "-c", build],
        cwd=repository,
        env={**CLEAN, **changes},
        capture_output=True,
        text=True,
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode != 0 and remedy in line


def test_an_outside_go_module(tmp_path):
    (tmp_path / "main.go").write_text(GO_JOB)
    shell("go", "mod", "init", "outside", cwd=tmp_path)
    module = "github.com/gompi/gompi"
    shell(
        "go", "mod", "edit", f"-require={module}@v0.0.0", f"-replace={module}={ROOT}", cwd=tmp_path
    )
    shutil.copy(ROOT / "go.sum", tmp_path)
    shell("go", "build", "-mod=mod", cwd=tmp_path, env={**CLEAN, "CGO_ENABLED": "0"})
    assert run_command([tmp_path / "outside"], 2) == ["[3 20]\n"] * 2
