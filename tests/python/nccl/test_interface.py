"""The stand-in's own declarations against NVIDIA's header and library, which come with torch."""

import importlib.metadata
import re
import subprocess
from pathlib import Path

import pytest
from ranks import ROOT

from gompi import _library

SOURCES = ROOT / "nccl"

# It replaces CUDA's headers, which need nvcc's.
RUNTIME = """#pragma once
#include <stdbool.h>
#include <stddef.h>
typedef struct CUstream_st *cudaStream_t;
typedef struct CUevent_st *cudaEvent_t;
"""


@pytest.fixture(scope="module")
def nvidia():
    for name in ("nvidia-nccl-cu13", "nvidia-nccl-cu12"):
        for package in importlib.metadata.distributions(name=name):
            return Path(package.locate_file("nvidia/nccl"))
    pytest.skip("NVIDIA's NCCL is not installed")


def version(header):
    return int(re.search(r"#define NCCL_VERSION_CODE (\d+)", header.read_text())[1])


@pytest.fixture
def theirs(nvidia, tmp_path):
    """The flags with which NVIDIA's declarations take the place of abi.h."""
    if version(nvidia / "include/nccl.h") < version(SOURCES / "abi.h"):
        pytest.skip("the installed NCCL is older than the one that the stand-in claims to be")
    for name in ("cuda_runtime.h", "cuda_fp16.h"):
        (tmp_path / name).write_text(RUNTIME)
    # The headers of the device API are C++, so two structs and their enums are cut out of them.
    device = "".join(path.read_text() for path in (nvidia / "include/nccl_device").glob("*.h"))
    parts = [
        *re.findall(r"typedef enum[^;]*\} ncclGin(?:Connection)?Type_t;", device),
        re.search(r"typedef struct ncclCommProperties \{.*?\} \w+;", device, re.DOTALL)[0],
        re.search(r"struct ncclTeam \{.*?\};", device, re.DOTALL)[0],
        "typedef struct ncclTeam ncclTeam_t;",
    ]
    (tmp_path / "theirs.h").write_text("#include <nccl.h>\n" + "\n".join(parts) + "\n")
    includes = [f"-I{tmp_path}", f"-I{nvidia / 'include'}", "-include", "theirs.h"]
    return [*includes, "-DGOMPI_NCCL_ABI_H"]


def test_every_function_has_nvidias_signature(theirs):
    sources = [path for path in SOURCES.glob("*.c") if path.name != "missing.c"]
    flags = ["-fsyntax-only", "-D_GNU_SOURCE", f"-I{ROOT / 'cabi'}"]
    subprocess.run(["cc", *flags, *theirs, *sources], check=True)


def test_every_number_and_field_is_nvidias(theirs, tmp_path):
    header = (SOURCES / "abi.h").read_text()
    names = set(re.findall(r"\bNCCL_\w+", header)) - {"NCCL_VERSION_CODE"}
    for enum in re.findall(r"enum \{(.*?)\}", header, re.DOTALL):
        names |= set(re.findall(r"\w+", enum))
    facts = [*sorted(names), "sizeof(ncclUniqueId)", "sizeof(ncclTeam_t)"]
    for body, struct in re.findall(r"typedef struct \{(.*?)\} (\w+);", header, re.DOTALL):
        fields = re.findall(r"(\w+)[,;]", body.replace("VERSIONED", "size, magic, version"))
        for field in fields:
            facts += [f"offsetof({struct}, {field})", f"sizeof((({struct} *)0)->{field})"]
    assert {"ncclFloat8e5m2", "offsetof(ncclConfig_t, blocking)"} < set(facts)
    lines = "".join(f'printf("{fact} %lld\\n", (long long)({fact}));\n' for fact in facts)
    source = f'#include <stdio.h>\n#include "abi.h"\nint main(void) {{\n{lines}}}\n'

    def printed(*flags):
        command = ["cc", f"-I{SOURCES}", *flags, "-xc", "-", "-o", tmp_path / "facts"]
        subprocess.run(command, input=source, text=True, check=True)
        return subprocess.check_output([tmp_path / "facts"], text=True).splitlines()

    assert printed() == printed(*theirs)


def test_every_symbol_is_exported_and_no_other(nvidia):
    def exported(library):
        listed = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
        return {line.split()[-1] for line in listed.splitlines()}

    ours = exported(_library.PATH.with_name("libnccl.so.2"))
    assert all(re.match("p?nccl", name) for name in ours)
    if version(nvidia / "include/nccl.h") // 100 > version(SOURCES / "abi.h") // 100:
        pytest.skip("the installed NCCL is newer than the one that the stand-in claims to be")
    assert {n for n in exported(nvidia / "lib/libnccl.so.2") if re.match("p?nccl", n)} <= ours


def test_torch_finds_all_that_it_needs_in_the_stand_in(nvidia):
    libraries = importlib.metadata.distribution("torch").locate_file("torch/lib")
    stand_in = _library.PATH.with_name("libnccl.so.2")
    command = ["env", f"LD_PRELOAD={stand_in}", "ldd", "-r", libraries / "libtorch_cuda.so"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    lines = (done.stdout + done.stderr).splitlines()
    assert [line.split()[0] for line in lines if re.search(r"\b(lib)?nccl", line)] == [
        str(stand_in)
    ]
