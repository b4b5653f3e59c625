"""python -m benchmarks.wide [--help]"""

import os
import re
import sys
import tempfile
import warnings
from pathlib import Path

import click
import torch

from benchmarks.timing import WARM_ALLOCATOR, print_header, print_row, race, restart_with
from benchmarks.wide import arrays, cold_start, files, kernels

_HEAP_BYTES = 2**31


def measure(row, threads, rounds):
    """Our seconds and the yardstick's."""
    torch.set_num_threads(threads)
    os.environ["OMP_NUM_THREADS"] = str(threads)  # for the processes that a row starts
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        ours, yardstick = row.set_up(Path(folder))
        times = race({one: one for one in (ours, *yardstick)}, rounds, burst_seconds=0.02)
    return times[ours], sum(times[part] * count for part, count in yardstick.items())


def milliseconds(seconds):
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:,.0f}"


@click.command()
@click.argument("pattern", default="", type=re.compile)
@click.option("--threads", multiple=True, type=click.IntRange(1), default=[1, 2], show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=2, help="Timed, after one to warm up.")
@click.option("--large", is_flag=True, help="Also gigabytes of files, and export. Adds minutes.")
def main(pattern, threads, rounds, large):
    """Times every feature beside a peer or a limit, and lists the furthest behind first.

    PATTERN is a regular expression that picks rows by their interface, feature and input, such as
    '^op', 'ensemble|stack' or 'cold'.
    """
    restart_with(WARM_ALLOCATOR)
    rows = [row for part in (kernels, arrays, files, cold_start) for row in part.rows()]
    rows += files.large_rows() if large else []
    runs = [
        (row, count)
        for count in threads
        for row in rows
        if pattern.search(row.label) and (row.each_thread_count or count == max(threads))
    ]
    if not runs:
        raise click.UsageError(f"no row matches {pattern.pattern!r}")
    torch.ones(_HEAP_BYTES, dtype=torch.uint8)  # or a row that grows the heap times page faults
    results = []
    with click.progressbar(runs, file=sys.stderr) as bar:
        for row, count in bar:
            try:
                ours, theirs = measure(row, count, rounds)
            except ImportError as error:
                click.echo(f"Leaving out {row.label}: {error}", err=True)
                continue
            cells = row.interface, row.feature, row.input, count, milliseconds(ours)
            results.append((ours / theirs, *cells, row.yardstick, milliseconds(theirs)))
    columns = "interface", "feature", "input", "threads", "ms", "yardstick", "its ms"
    print_header("× its time", *columns)
    for ratio, *cells in sorted(results, reverse=True):
        print_row(f"{ratio:.2f}", *cells)


if __name__ == "__main__":
    main()
