#!/usr/bin/env python3
"""Times the shell beside ClickHouse (PyPI `chdb`) on the same files, and checks the answers.

    gen_events.py DATA --layout time
    compare.py PATH/TO/release/behavior-cli DATA [WORKLOAD ...] [OPTION ...]

Pairs of runs alternate, on two threads each; the fastest of each side counts. ClickHouse is timed
inside its process with its caches off; the shell as a whole process, less its start-up. The output
is a Markdown table, and the exit status is 1 if an answer differs.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import pyarrow.parquet as pq
from chdb import session

Rows = list[list[object]]
Side = Callable[[], Rows]
COLUMNS = r"ts DateTime64(3, \'UTC\'), event String, platform String, country String"
HIVE_TABLE = (
    "(user_id BIGINT, ts TIMESTAMP(3), event STRING, platform STRING, country STRING) "
    "ROW FORMAT DELIMITED FIELDS TERMINATED BY '|' STORED AS TEXTFILE"
)


def is_text(data: Path) -> bool:
    return any(data.glob("*.txt"))


@cache
def clickhouse_table(data: Path) -> str:
    if is_text(data):
        return f"file('{data}/*.txt', CSV, 'user_id Int64, {COLUMNS}')"
    is_number = pq.read_schema(next(data.glob("*.parquet"))).field("user_id").type == "int64"
    user = "Int64" if is_number else "String"
    return f"file('{data}/*.parquet', Parquet, 'user_id {user}, {COLUMNS}')"


def shell(cli: str, data: Path, sql: str) -> Rows:
    table = HIVE_TABLE if is_text(data) else "STORED AS PARQUET"
    script = (
        "SET datafusion.execution.target_partitions = 2;"
        f"CREATE EXTERNAL TABLE events {table} LOCATION '{data}/'; {sql}"
    )
    command = [cli, "--quiet", "--format", "json", "-c", script]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode:
        sys.exit(f"the shell failed: {run.stderr.strip()[-300:]}")
    return [list(row.values()) for row in json.loads(run.stdout.strip().split("\n")[-1])]


def clickhouse(server: session.Session, data: Path, sql: str) -> Rows:
    sql = sql.replace("FROM events", f"FROM {clickhouse_table(data)}")
    rows: Rows = json.loads(server.query(sql, "JSONCompact").bytes())["data"]
    return rows


def fastest(sides: dict[str, Side], runs: int) -> tuple[dict[str, float], dict[str, Rows]]:
    """The best time of each side, and its answer."""
    seconds, answers = dict.fromkeys(sides, float("inf")), {}
    for _ in range(runs):
        # Twice in a row: in a virtual machine, a run pays for pages that the last side gave back.
        for name, side in (side for side in sides.items() for _ in range(2)):
            start = time.perf_counter()
            answers[name] = side()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds, answers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cli")
    parser.add_argument("data", type=Path)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--stock", action="store_true", help="also time DataFusion's own plan")
    parser.add_argument(
        "--floor", action="store_true", help="also time the same rows under a trivial aggregate"
    )
    parser.add_argument(
        "--plain-sql", action="store_true", help="also time the query without our functions"
    )
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    queries = json.loads(Path(__file__).with_name("queries.json").read_text())
    server = session.Session()
    server.query(
        "SET max_threads = 2, use_query_cache = 0, use_query_condition_cache = 0, "
        "session_timezone = 'UTC', output_format_json_quote_64bit_integers = 0, "
        "format_csv_delimiter = '|'"
    )
    ours = partial(shell, args.cli, args.data.resolve())
    engines: dict[str, Callable[[str], Rows]] = {
        "ours": ours,
        "clickhouse": partial(clickhouse, server, args.data.resolve()),
    }

    def stock(sql: str) -> Rows:
        return ours(f"SET behavior.optimize = false; {sql}")

    engines |= {form: stock for form in ("stock", "floor", "plain_sql") if getattr(args, form)}
    start_up = fastest({"": partial(ours, "SELECT 1")}, 5)[0][""]

    print("| workload |", " | ".join(engines), "| speed-up |")
    print("|---" * (len(engines) + 2) + "|")
    speedups, wrong = [], []
    for name in args.workloads or queries:
        query = queries[name] | {"stock": queries[name]["ours"]}
        sides: dict[str, Side] = {
            form: partial(engine, query[form]) for form, engine in engines.items() if form in query
        }
        seconds, answers = fastest(sides, args.runs)
        for form in seconds.keys() - {"clickhouse"}:
            seconds[form] = max(seconds[form] - start_up, 0.001)
        speedups.append(seconds["clickhouse"] / seconds["ours"])
        cells = [f"{seconds[form]:.3f}" if form in seconds else "" for form in engines]
        print(f"| `{name}` |", " | ".join(cells), f"| {speedups[-1]:.2f} |", flush=True)
        exempt = {"floor", "clickhouse"} if "answers_differ" in query else {"floor"}
        wrong += [
            f"{name}: {str(answers['ours'])[:80]}, but {form} gives {str(answer)[:80]}"
            for form, answer in answers.items()
            if form not in exempt and answer != answers["ours"]
        ]
    print(f"\nGeometric mean of the speed-ups: {statistics.geometric_mean(speedups):.2f}")
    for line in wrong:
        print("WRONG", line)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
