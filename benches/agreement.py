#!/usr/bin/env python3
"""Compares two sequence functions with ClickHouse, on rows with distinct times.

agreement.py PATH/TO/behavior-cli
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from chdb import session
from compare import shell

ROWS = 20_000
STEPS = ["event = 'a'", "event IN ('a', 'b')", "event = 'c'"]
PATTERNS = [
    "(?1)(?2)",
    "(?1).*(?3).*(?2)",
    "(?2).(?3)",
    "(?1)(?t<=3000)(?3)",
    "(?3)(?t>900)(?1)(?2)",
]


def calls() -> list[tuple[str, str]]:
    """Each call as we and as ClickHouse spell it."""
    rest = ", ".join(STEPS)
    pairs = [
        (f"sequence_match_events('{p}', t, {rest})", f"sequenceMatchEvents('{p}')(t, {rest})")
        for p in PATTERNS
    ]
    for direction, end in (("forward", "head"), ("backward", "tail")):
        for base in (end, "first_match", "last_match"):
            for steps in range(base != end, 3):
                walk, rest = f"'{direction}', '{base}'", ", ".join(["t % 3 > 0", *STEPS[:steps]])
                ours = f"sequence_next_node({walk}, t, event, {rest})"
                pairs.append((ours, f"sequenceNextNode({walk})(t, event, {rest})"))
    return pairs


def main(cli: str, data: Path) -> int:
    rng = np.random.default_rng(1)
    columns = {
        "user_id": rng.integers(ROWS // 8, size=ROWS),
        "t": rng.permutation(ROWS).astype(np.uint32),
        "event": rng.choice(list("abcd"), ROWS),
    }
    pq.write_table(pa.table(columns), data / "events.parquet")
    server = session.Session()
    server.query("SET enable_funnel_functions = 1, output_format_json_quote_64bit_integers = 0")
    differing = 0
    for ours, theirs in calls():
        query = "SELECT {} AS answer FROM {} GROUP BY user_id ORDER BY user_id"
        reply = server.query(query.format(theirs, f"file('{data}/events.parquet')"), "JSONCompact")
        expected, got = (
            json.loads(reply.bytes())["data"],
            shell(cli, data, query.format(ours, "events")),
        )
        wrong = sum(a != b for a, b in zip(got, expected, strict=True))
        print(f"{wrong} of {len(got)} users differ: {ours}")
        differing += wrong
    return 1 if differing else 0


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(sys.argv[1], Path(folder)))
