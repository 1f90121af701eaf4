#!/usr/bin/env python3
"""Loads generated events into a table and runs a funnel, and prints the time and peak RSS of each.

    billion.py PATH/TO/release/behavior-cli [EVENTS]

The events are in time order, six to a visit, of 50 million users. A billion need 20 GB of temporary
disk space.
"""

import sys
import tempfile
from pathlib import Path

from scale import measure

TABLE = """CREATE TABLE events (user_id BIGINT, ts DATETIME, event STRING, platform STRING,
  country STRING) DUPLICATE KEY (user_id, ts) DISTRIBUTED BY HASH (user_id) BUCKETS 8"""
FUNNEL = """SELECT depth, count(*) FROM (SELECT window_funnel(3600, 'default', ts, event = 'view',
  event = 'cart', event = 'checkout', event = 'purchase') AS depth FROM events GROUP BY user_id)
  GROUP BY depth ORDER BY depth"""
EVENTS = "login home search click review favorite share cart checkout purchase logout" + " view" * 5


def pick(number: str, words: str) -> str:
    cases = [f"WHEN {at} THEN '{word}'" for at, word in enumerate(words.split())]
    return f"CASE {number} % {len(cases)} {' '.join(cases)} END"


def main(cli: str, events: int) -> None:
    load = f"""{TABLE}; INSERT INTO events SELECT id,
      to_timestamp_micros((1704067200000 + visit * 15 + value % 6 * 20000 + dice % 19997) * 1000),
      {pick("dice", EVENTS)}, {pick("id", "android ios web")},
      {pick("id", "US CN IN BR DE JP GB FR MX NG")}
    FROM (SELECT *, visit * 2654435761 % 49999991 + 1 AS id,
                 value * value % 1000000007 * 48271 % 2147483647 AS dice
          FROM (SELECT value, value DIV 6 AS visit FROM range({events})))"""
    with tempfile.TemporaryDirectory() as folder:
        for name, sql in [("load", load), ("funnel", FUNNEL)]:
            seconds, megabytes, printed = measure([cli, "--database", folder, "-q", "-c", sql])
            print(f"{name}: {seconds:.1f} s, {megabytes} MB of RSS\n{printed.decode()}", flush=True)
        size = sum(file.stat().st_size for file in Path(folder).rglob("*.parquet"))
        print(f"The table takes {size / 1e9:.1f} GB.")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 10**9)
