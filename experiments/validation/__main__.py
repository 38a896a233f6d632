"""Plan the published benchmarks, and print the tables of docs/validation.md."""

import argparse
from pathlib import Path

import report
from comparison import compare
from figures import FAMILIES

DOCS = Path(__file__).resolve().parents[2] / "docs"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python experiments/validation", description=__doc__)
    parser.add_argument("picture", nargs="?", type=Path, help="where to draw the errors")
    parser.add_argument("--save", type=Path, metavar="CSV", help="where to save the rows")
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--family",
        action="append",
        choices=FAMILIES,
        help="plan only this family, and list every row of it; may be repeated",
    )
    either.add_argument(
        "--update",
        nargs="?",
        const=DOCS,
        type=Path,
        metavar="DOCS",
        help="rewrite the tables and the picture of the page, in docs/ or in a copy of it",
    )
    return parser.parse_args()


def main() -> None:
    options = arguments()
    rows = compare(options.family or FAMILIES)
    if options.family:
        print(report.listing(rows))
    else:
        print(*report.page_parts(rows).values(), sep="\n\n")
    if options.save:
        rows.to_csv(options.save, index=False)
    if options.picture:
        report.draw(rows, options.picture)
    if options.update:
        report.rewrite(options.update / "validation.md", report.page_parts(rows))
        report.draw(rows, options.update / "figures/validation.png")


main()
