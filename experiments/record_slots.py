"""Run PopLibs' codelets on tileflow's simulator, and record their slots for the tests.

    python experiments/record_slots.py POPLIBS [FAMILY ...]

POPLIBS is a checkout of PopLibs 3.4, which need not be built. Each module of `tests/counted` has
the cases of one family. The script rewrites a family's file in `tests/counted/records` once all its
cases have run.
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


def run(poplibs, case):
    try:
        program = assemble(poplibs, case.library, case.files, case.target)
        return counted.run_assembly(case, program)
    except tfl.TileflowError as error:
        sys.exit(f"{case.name}: {error}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("poplibs", type=Path, help="a checkout of PopLibs 3.4")
    parser.add_argument("families", nargs="*", help="those to record; by default all")
    arguments = parser.parse_args()
    poplibs, families = arguments.poplibs, arguments.families or counted.families()
    if unknown := set(families) - set(counted.families()):
        parser.error(f"{min(unknown)} is not one of {', '.join(counted.families())}")
    if not (poplibs / "lib/popsparse/codelets/asm").is_dir():
        parser.error(f"{poplibs} is not a PopLibs checkout: it has no lib/popsparse/codelets/asm")

    for family in families:
        records = [run(poplibs, case) for case in counted.cases_of(family)]
        counted.write_records(family, records)
        print(f"Recorded {len(records)} runs of {family} in {counted.RECORDS}")


if __name__ == "__main__":
    main()
