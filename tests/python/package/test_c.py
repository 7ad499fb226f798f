"""C programs against gompi.h and the library that the Python package has."""

import re
import subprocess
from pathlib import Path

from ranks import ROOT, run_command

from gompi import _core, _errors, _library, _table

AROUND_THE_CALL = r"""
#include <gompi.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
  gompi_group group;
  int32_t rank;
  setenv("WORLD_SIZE", "2", 1);
  if (gompi_init(NULL, &group, NULL) || gompi_rank(group, &rank)) return 1;
  float mine[] = {10 * rank + 1, 12, 13}, all[4] = {0};
  CALL
  printf("%g %g %g %g\n", all[0], all[1], all[2], all[3]);
}
"""


def compile_c(source, directory):
    program, libraries = directory / "program", _library.PATH.parent
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-pthread", f"-I{ROOT / 'cabi'}"]
    linking = [f"-L{libraries}", "-lgompi", f"-Wl,-rpath,{libraries}"]
    subprocess.run(["cc", *flags, source, *linking, "-o", program], check=True)
    return program


def test_the_example(tmp_path):
    outputs = run_command([compile_c(ROOT / "examples/c/ring.c", tmp_path)], 3)
    assert outputs == [
        f"rank {rank}: sums 3 3 5, got {100 + left} from rank {left}\n"
        for rank, left in enumerate([2, 0, 1])
    ]


def test_the_call_in_the_manual_after_setenv(tmp_path):
    [call] = re.findall(r"```c\n(.*?)```", (ROOT / "docs/c.md").read_text(), re.DOTALL)
    source = tmp_path / "manual.c"
    source.write_text(AROUND_THE_CALL.replace("CALL", call))
    outputs = run_command([compile_c(source, tmp_path)], 2, env={"WORLD_SIZE": 5})
    assert outputs == ["1 11 12 13\n"] * 2


def test_misuse_gives_error_codes(tmp_path):
    run_command([compile_c(Path(__file__).parent / "c/misuse.c", tmp_path)], 2)


def test_an_exit_handler_from_before_init_can_communicate(tmp_path):
    outputs = run_command([compile_c(Path(__file__).parent / "c/exit.c", tmp_path)], 2)
    assert outputs == ["sum 3\n", "received\nsum 3\nrank 0 has closed\n"]


def test_a_lost_rank_is_replaced(tmp_path):
    program = compile_c(Path(__file__).parent / "c/replace.c", tmp_path)
    again_if_killed = f'{{ "{program}"; }} 2>/dev/null || exec "{program}" newcomer'
    outputs = run_command(["sh", "-c", f'[ $RANK = 0 ] || exec "{program}"; {again_if_killed}'], 3)
    last_lines = [output.splitlines()[-1] for output in outputs]
    assert last_lines == ["newcomer 0: sum 7", "rank 1: sum 7", "rank 2: sum 7"]


def test_python_has_the_numbers_of_the_header():
    header = (ROOT / "cabi/gompi.h").read_text()
    numbers = {name: int(n) for name, n in re.findall(r"GOMPI_(\w+) = (\d+)", header)}
    codes = {name: n for name, n in numbers.items() if name.startswith("ERR_")}
    assert _errors.BY_CODE.keys() == set(codes.values()) - {codes["ERR_INTERNAL"]}
    known = {"OK": 0, **codes, **vars(_library), **vars(_core), **vars(_table)}
    assert {name: known[name] for name in numbers} == numbers
