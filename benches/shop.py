#!/usr/bin/env python3
"""Times the shell beside ClickHouse on the files of gen_shop.py, and checks the answers.

    gen_shop.py DATA
    shop.py PATH/TO/release/behavior-cli DATA [WORKLOAD ...] [--runs N] [--queries FILE.toml]

Our query is written as the docs teach it. ClickHouse gets an expert's: declared types, and a WHERE
that drops the rows which cannot matter. The method is that of compare.py.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tomllib
from functools import partial
from pathlib import Path

from chdb import session
from compare import Rows, Side, fastest

COLUMNS = (
    r"user_id String, ts DateTime64(6, \'UTC\'), event String, page String, "
    "item_id Nullable(Int64), channel Nullable(String), amount Nullable(Float64), "
    "platform String, properties String"
)
FILES = {
    "events/": "events/*/*.parquet', Parquet",
    "crumbs/": "crumbs/*/*.parquet', Parquet",
    "log.csv": "log.csv', CSVWithNames",
    "log.csv.gz": "log.csv.gz', CSVWithNames",
    "log.jsonl": "log.jsonl', JSONEachRow",
    "hourly/": "hourly/*.json.gz', JSONEachRow",
}


def with_tables(sql: str, events: str, users: str) -> str:
    return re.sub(
        r"JOIN users\b",
        lambda _: f"JOIN {users}",
        re.sub(r"FROM events\b", lambda _: f"FROM {events}", sql),
    )


def shell(cli: str, sql: str, flags: tuple[str, ...] = ()) -> Rows:
    script = f"SET datafusion.execution.target_partitions = 2; {sql}"
    run = subprocess.run(
        [cli, *flags, "--quiet", "--format", "json", "-c", script], capture_output=True, text=True
    )
    if run.returncode:
        sys.exit(f"the shell failed: {run.stderr.strip()[-300:]}")
    rows: Rows = json.loads(
        run.stdout.strip().split("\n")[-1], object_pairs_hook=lambda pairs: [v for _, v in pairs]
    )
    return rows


def clickhouse(server: session.Session, sql: str) -> Rows:
    rows: Rows = json.loads(server.query(sql, "JSONCompact").bytes())["data"]
    return rows


def connect() -> session.Session:
    server = session.Session()
    server.query(
        "SET max_threads = 2, use_query_cache = 0, use_query_condition_cache = 0, "
        "session_timezone = 'UTC', output_format_json_quote_64bit_integers = 0, "
        "allow_experimental_funnel_functions = 1"
    )
    return server


def their_events(data: Path, source: str) -> str:
    day = ", dt" if source.endswith("s/") else ""
    files = f"file('{data}/{FILES[source]}, '{COLUMNS}')"
    return f"(SELECT *{day}, toUInt64(toUnixTimestamp64Milli(ts)) AS ms FROM {files})"


def report(speedups: list[float], wrong: list[str]) -> int:
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(speedups):.2f}")
    for line in wrong:
        print("WRONG", line)
    return 1 if wrong else 0


def differences(name: str, answers: dict[str, Rows]) -> list[str]:
    ours, theirs = answers["ours"], answers["clickhouse"]
    return [] if ours == theirs else [f"{name}: {str(ours)[:200]} against {str(theirs)[:200]}"]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cli")
    parser.add_argument("data", type=lambda path: Path(path).resolve())
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--queries", type=Path, default=Path(__file__).with_name("shop.toml"))
    args = parser.parse_args()
    queries, server = tomllib.loads(args.queries.read_text()), connect()
    start_up = fastest({"": partial(shell, args.cli, "SELECT 1")}, 5)[0][""]
    print("| workload | ours | ClickHouse | speed-up |\n|---|---|---|---|")
    speedups, wrong = [], []
    for name in args.workloads or queries:
        query, source = (
            queries[queries[name].get("like", name)],
            queries[name].get("source", "events/"),
        )
        ours = with_tables(query["ours"], f"'{args.data}/{source}'", f"'{args.data}/users.parquet'")
        theirs = with_tables(
            query["clickhouse"],
            their_events(args.data, source),
            f"file('{args.data}/users.parquet')",
        )
        sides: dict[str, Side] = {
            "ours": partial(shell, args.cli, ours),
            "clickhouse": partial(clickhouse, server, theirs),
        }
        seconds, answers = fastest(sides, args.runs)
        we, they = max(seconds["ours"] - start_up, 0.001), seconds["clickhouse"]
        speedups.append(they / we)
        wrong += differences(name, answers)
        print(f"| `{name}` | {we:.3f} | {they:.3f} | {they / we:.2f} |", flush=True)
    return report(speedups, wrong)


if __name__ == "__main__":
    sys.exit(main())
