#!/usr/bin/env python3
"""Times questions.toml through the shell and through a program's own context, on logs of any size.

    cargo build --release --bins --example parquet
    scale.py PATH/TO/release DATA [DATA ...] [--memory-limit 500m] [--only WORKLOAD]

Each DATA comes from gen_shop.py. A cell is the whole process's time in seconds, and its peak RSS.
"""

import argparse
import os
import subprocess
import sys
import time
import tomllib
from pathlib import Path


def measure(command: list[str]) -> tuple[float, int, bytes]:
    """Seconds, megabytes and what was printed."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert process.stdout
    printed = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss // 1024, printed


def rows(table: bytes) -> list[list[bytes]]:
    """Without the header, which names the table."""
    return [line.split() for line in table.splitlines()[3:-1]]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("build", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--memory-limit", help="for the shell, which then runs alone")
    parser.add_argument("--only", action="append")
    parser.add_argument("--queries", type=Path, default=Path(__file__).with_name("questions.toml"))
    parser.add_argument("--runs", type=int, default=2)
    args = parser.parse_args()
    queries = tomllib.loads(args.queries.read_text())
    limit = ["--memory-limit", args.memory_limit] if args.memory_limit else []
    sides = ["shell"] if limit else ["shell", "embedded"]
    print(
        "| workload |",
        " | ".join(f"{data.name}, {side}" for data in args.data for side in sides),
        "|",
    )
    print("|---" * (1 + len(args.data) * len(sides)) + "|")
    for name in args.only or queries:
        sql, cells = queries[name]["ours"], []
        for events in (f"{data}/events/" for data in args.data):
            on_path = sql.replace("FROM events", f"FROM '{events}'")
            commands = {
                "shell": [f"{args.build}/behavior-cli", "--quiet", *limit, "--command", on_path],
                "embedded": [f"{args.build}/examples/parquet", events, sql],
            }
            best = [min(measure(commands[side]) for _ in range(args.runs)) for side in sides]
            if rows(best[0][2]) != rows(best[-1][2]):
                sys.exit(f"{name}: the shell and the program disagree on {events}")
            cells += [f"{seconds:.3f} s, {megabytes} MB" for seconds, megabytes, _ in best]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
