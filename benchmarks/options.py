"""The benchmark's command line."""

from argparse import ArgumentDefaultsHelpFormatter, ArgumentParser, Namespace
from pathlib import Path

from benchmarks.rows import FAMILIES, GROUPS
from benchmarks.stores import STORES
from benchmarks.workloads import WORKLOADS
from examples.flights.records import FLIGHTS

_SMALLEST = 500


def parse() -> Namespace:
    parser = ArgumentParser(
        "python -m benchmarks",
        description="Measure wowquery beside its peers. Markdown goes to stdout, and progress to stderr.",
        formatter_class=ArgumentDefaultsHelpFormatter,
    )
    usual = [name for name, family in FAMILIES.items() if family.by_default]
    add = parser.add_argument
    add(
        "--rows",
        nargs="+",
        choices=[*FAMILIES, *GROUPS],
        default=usual,
        metavar="ROW",
        help="any of %(choices)s",
    )
    add(
        "--stores",
        nargs="+",
        choices=STORES,
        default=list(STORES),
        metavar="STORE",
        help="any of %(choices)s",
    )
    add(
        "--kinds",
        nargs="+",
        choices=WORKLOADS,
        default=list(WORKLOADS),
        metavar="KIND",
        help="any of %(choices)s",
    )
    add(
        "--sizes", nargs="+", type=int, default=[20_000, 200_000], metavar="N", help="aggregates to read from"
    )
    add("--seconds", type=float, default=0.5, help="for a line of reads; 0 only checks the answers")
    add("--aggregates", type=int, default=1_000_000, metavar="N", help="for memory and column-copy")
    add("--data", type=Path, metavar="DIR", help="keep the loaded data here, and use what is there")
    options = parser.parse_args()
    options.rows = [row for name in options.rows for row in GROUPS.get(name, [name])]
    if min(options.sizes) < _SMALLEST:
        parser.error(
            f"a size of {min(options.sizes)} leaves too few rows to page through: give {_SMALLEST} or more"
        )
    if "flights" in options.kinds and max(options.sizes) > FLIGHTS:
        parser.error(f"there are only {FLIGHTS} flights: give a smaller size, or --kinds orders")
    return options
