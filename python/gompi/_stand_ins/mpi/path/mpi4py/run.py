"""`python -m mpi4py`, which runs a program so that one rank's failure ends the whole job."""

import os
import runpy
import sys
import traceback
import types

_USAGE = "usage: python -m mpi4py [-rc key=value,...] (file | -m module | -c code) [argument ...]"


def main() -> None:
    del sys.argv[0]
    while sys.argv[:1] in (["-rc"], ["--rc"]) and len(sys.argv) > 1:
        _set_options(sys.argv[1])
        del sys.argv[:2]
    named = sys.argv[:1] in (["-m"], ["-c"]) and len(sys.argv) > 1
    if not named and (not sys.argv or sys.argv[0].startswith("-")):
        sys.exit(f"gompi: the stand-in for mpi4py does not know these arguments; {_USAGE}")
    try:
        _run()
    except BaseException as error:
        code = error.code if isinstance(error, SystemExit) else 1
        mpi = sys.modules.get("gompi.MPI")
        if code in (None, 0) or not mpi or not mpi.Is_initialized() or mpi.Is_finalized():
            raise
        if not isinstance(error, SystemExit):
            traceback.print_exc()
        elif not isinstance(code, int):
            print(code, file=sys.stderr)
        mpi.COMM_WORLD.Abort(code if isinstance(code, int) else 1)


def _set_options(text: str) -> None:
    for option in text.split(","):
        key, _, value = option.partition("=")
        parsed = int(value) if value.isdigit() else {"True": True, "False": False}.get(value, value)
        sys.modules["mpi4py"].rc(**{key: parsed})


def _run() -> None:
    if sys.argv[0] == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif sys.argv[0] == "-c":
        program = sys.modules["__main__"] = types.ModuleType("__main__")
        exec(sys.argv.pop(1), vars(program))
    else:
        if not getattr(sys.flags, "safe_path", sys.flags.isolated):
            sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
