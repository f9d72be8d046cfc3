"""Plans graphs at budgets from 10% to 90%, and prints how far one budget's plan beats another's.

    python bench/ladder.py FILE ... [--target TARGET] [--rungs]

The sizes of a dynamic model are the `dims` of its entry in a `reference.json` or `models.json` beside it.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from common import dim_flags, parser_for, print_table, run_lowtide

PERCENTS = range(10, 100, 10)


@dataclass(frozen=True)
class Rung:
    percent: int
    budget: int
    size: int
    extra_cost: float
    seconds: float


def sizes_of(path: Path) -> list[str]:
    for listing in (path.with_name("reference.json"), path.with_name("models.json")):
        if listing.is_file():
            return dim_flags(json.loads(listing.read_text())[path.stem]["dims"])
    return []


def plan(path: Path, target: str, percent: int) -> Rung:
    flags = [f"--target={target}", f"--budget={percent}%", "--format=json", "--no-advice", *sizes_of(path)]
    run = run_lowtide("opt", path, *flags)
    report = run.json()
    before, after = report["before"], report["after"]
    size = after["arena_bytes"] or after["peak_memory_usage"]
    return Rung(percent, report["budget"]["bytes"], size, 100 * (after["cost"] / before["cost"] - 1), run.seconds)


def beaten_by(rung: Rung, rungs: list[Rung]) -> float:
    """The points of cost that it pays over the cheapest plan that would have served its budget as well."""
    rivals = [other for other in rungs if other.size <= max(rung.budget, rung.size)]
    return rung.extra_cost - min(other.extra_cost for other in rivals)


def row(path: Path, target: str, shows_rungs: bool) -> list[str]:
    rungs = [plan(path, target, percent) for percent in PERCENTS]
    worst = max(rungs, key=lambda rung: beaten_by(rung, rungs))
    gap = beaten_by(worst, rungs)
    cells = [path.name, f"{gap:.2f}", f"{worst.percent}%" if gap else "", f"{max(rung.seconds for rung in rungs):.1f}"]
    if shows_rungs:
        cells += [f"{rung.percent * rung.size / rung.budget:.0f}% {rung.extra_cost:+.1f}" for rung in rungs]
    return cells


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--target", default="arena")
    parser.add_argument("--rungs", action="store_true", help="also print each plan's memory and extra cost")
    args = parser.parse_args()
    header = ["graph", "beaten by, points", "at", "longest, s"]
    if args.rungs:
        header += [f"{percent}%" for percent in PERCENTS]
    print_table(header, (row(path, args.target, args.rungs) for path in args.files))


if __name__ == "__main__":
    main()
