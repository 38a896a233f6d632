"""Run PopLibs' codelets on tileflow's simulator, and record their slots for the tests.

    python experiments/record_slots.py POPLIBS

POPLIBS is a checkout of PopLibs 3.4, which need not be built. The cases are in `tests/counted`,
and the script rewrites `tests/counted/records.csv` once all of them have run.
"""

import argparse
import sys
from functools import cache
from pathlib import Path

import tileflow as tfl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import counted


@cache
def assemble(poplibs, library, files, target):
    folder = poplibs / "lib" / library / "codelets/asm"
    include = [folder, poplibs / "include", poplibs / "lib/popops/codelets/asm"]
    # A supervisor's file may also name the workers of codelets that this case does not run.
    return tfl.asm.assemble([folder / name for name in files], include, target, partial=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("poplibs", type=Path, help="a checkout of PopLibs 3.4")
    poplibs = parser.parse_args().poplibs
    if not (poplibs / "lib/popsparse/codelets/asm").is_dir():
        parser.error(f"{poplibs} is not a PopLibs checkout: it has no lib/popsparse/codelets/asm")

    records = []
    for case in counted.all_cases():
        try:
            program = assemble(poplibs, case.library, case.files, case.target)
            records.append(counted.run_assembly(case, program))
        except tfl.TileflowError as error:
            sys.exit(f"{case.name}: {error}")
    counted.write_records(records)
    print(f"Recorded {len(records)} runs in {counted.RECORDS}")


if __name__ == "__main__":
    main()
