#!/usr/bin/env python3
"""Times the shop's workloads on tables that each side has loaded and sorted by user.

    gen_shop.py DATA
    loaded.py PATH/TO/release/behavior-cli DATA [WORKLOAD ...] [--runs N] [--daily]

ClickHouse runs each query with and without optimize_aggregation_in_order, and the faster counts.
--daily leaves ClickHouse out, and compares one load with a load for each day.
"""

import argparse
import os
import sys
import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path

from compare import Rows, Side, fastest
from shop import clickhouse, connect, differences, report, shell, their_events, with_tables

QUERIES = tomllib.loads(Path(__file__).with_name("shop.toml").read_text())
# Each column, its type here and its type in ClickHouse.
COLUMNS = [
    ("user_id", "STRING", "String"),
    ("ts", "DATETIME", "DateTime64(6, 'UTC') CODEC(Delta, LZ4)"),
    ("event", "STRING", "LowCardinality(String)"),
    ("page", "STRING", "String"),
    ("item_id", "BIGINT", "Nullable(Int64)"),
    ("channel", "STRING", "LowCardinality(Nullable(String))"),
    ("amount", "DOUBLE", "Nullable(Float64)"),
    ("platform", "STRING", "LowCardinality(String)"),
    ("properties", "STRING", "String"),
    ("dt", "DATE", "Date"),
]
NAMES = ", ".join(name for name, _, _ in COLUMNS)
BY_DAY = "AUTO PARTITION BY LIST (dt) ()"


class Table:
    """Our table, in a database of its own. Each statement is a process."""

    def __init__(self, cli: str, data: Path, folder: Path, loads: list[str], clause: str = ""):
        self.run, self.data = partial(shell, cli, flags=("--database", str(folder))), data
        columns = ", ".join(f"{name} {ours}" for name, ours, _ in COLUMNS)
        layout = f"DUPLICATE KEY (user_id, ts) {clause} DISTRIBUTED BY HASH (user_id) BUCKETS 8"
        start = time.perf_counter()
        self.run(f"CREATE TABLE events ({columns}) {layout}; SELECT 1")
        for rows in loads:
            self.run(
                f"INSERT INTO events SELECT {NAMES} FROM '{data}/events/' WHERE {rows}; SELECT 1"
            )
        seconds = time.perf_counter() - start
        self.run("VACUUM; SELECT 1")
        size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        print(f"{folder.name}: {seconds:.1f} s, {size / 1e6:.0f} MB", flush=True)
        self.start_up = fastest({"": partial(self.run, "SELECT 1")}, 5)[0][""]

    def ask(self, workload: str) -> Rows:
        users = f"'{self.data}/users.parquet'"
        return self.run(with_tables(QUERIES[workload]["ours"], "events", users))


def settle() -> None:
    """After a load the system writes files out and hands memory back, which slows both sides."""
    os.sync()
    time.sleep(15)


def beside_clickhouse(table: Table, workloads: list[str], runs: int) -> int:
    server, start = connect(), time.perf_counter()
    columns = ", ".join(f"{name} {theirs}" for name, _, theirs in COLUMNS)
    server.query(
        f"""CREATE TABLE events ({columns}, ms UInt64 ALIAS toUInt64(toUnixTimestamp64Milli(ts)))
        ENGINE = MergeTree ORDER BY (user_id, ts);
        INSERT INTO events SELECT {NAMES} FROM {their_events(table.data, "events/")};
        OPTIMIZE TABLE events FINAL"""
    )
    seconds = time.perf_counter() - start
    parts = "SELECT round(sum(bytes_on_disk) / 1e6) FROM system.parts WHERE active"
    print(f"ClickHouse: {seconds:.1f} s, {clickhouse(server, parts)[0][0]} MB\n")
    settle()
    print("| workload | ours | ClickHouse | speed-up |\n|---|---|---|---|")
    speedups, wrong = [], []
    for name in workloads:
        users = f"file('{table.data}/users.parquet')"
        theirs = with_tables(QUERIES[name]["clickhouse"], "events", users)
        setting = f"{theirs} SETTINGS optimize_aggregation_in_order ="
        sides: dict[str, Side] = {
            "ours": partial(table.ask, name),
            "clickhouse": partial(clickhouse, server, f"{setting} 0"),
            "in order": partial(clickhouse, server, f"{setting} 1"),
        }
        times, answers = fastest(sides, runs)
        we, they = times.pop("ours") - table.start_up, min(times.values())
        speedups.append(they / we)
        wrong += differences(name, answers)
        print(f"| `{name}` | {we:.3f} | {they:.3f} | {they / we:.2f} |", flush=True)
    return report(speedups, wrong)


def beside_each_other(tables: dict[str, Table], workloads: list[str], runs: int) -> int:
    settle()
    print("\n| workload |", " | ".join(tables), "|\n" + "|---" * (1 + len(tables)) + "|")
    for name in workloads:
        times, answers = fastest({how: partial(tables[how].ask, name) for how in tables}, runs)
        cells = [f"{times[how] - table.start_up:.3f}" for how, table in tables.items()]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
        if any(answer != answers["one load"] for answer in answers.values()):
            sys.exit(f"WRONG {name}: {answers}")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cli")
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--daily", action="store_true")
    args = parser.parse_args()
    workloads = args.workloads or [name for name in QUERIES if "source" not in QUERIES[name]]
    plans = {"one load": (["true"], "")}
    if args.daily:
        folders = sorted((args.data / "events").iterdir())
        days = [f"dt = '{folder.name.removeprefix('dt=')}'" for folder in folders]
        plans |= {"daily loads": (days, ""), "daily partitions": (days, BY_DAY)}
    with tempfile.TemporaryDirectory() as folder:
        tables = {how: Table(args.cli, args.data, Path(folder, how), *plans[how]) for how in plans}
        if args.daily:
            return beside_each_other(tables, workloads, args.runs)
        return beside_clickhouse(tables["one load"], workloads, args.runs)


if __name__ == "__main__":
    sys.exit(main())
