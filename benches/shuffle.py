#!/usr/bin/env python3
"""Runs a funnel on a local cluster, and counts the bytes that its executor wrote for the shuffle.

    shuffle.py PATH/TO/behavior-cli DATA [PARTITIONS]

The shell needs the feature `ballista`. Ports 28050 to 28052 on loopback must be free.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pyarrow.parquet as pq

SCHEDULER, EXECUTOR = "127.0.0.1:28050", "127.0.0.1:28051"


def main(cli: str, data: str, partitions: str = "16") -> None:
    funnel = json.loads(Path(__file__).with_name("queries.json").read_text())["funnel"]["ours"]
    events = sum(pq.read_metadata(file).num_rows for file in Path(data).glob("*.parquet"))
    script = (
        f"SET datafusion.execution.target_partitions = {partitions};"
        f"CREATE EXTERNAL TABLE events STORED AS PARQUET LOCATION '{data}/'; {funnel}"
    )
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        for service in (
            ["scheduler", "--listen", SCHEDULER],
            ["executor", "--scheduler", SCHEDULER, "--listen", EXECUTOR, "--work-dir", folder],
        ):
            stack.callback(stack.enter_context(subprocess.Popen([cli, *service])).kill)
            time.sleep(2)
        query = [cli, "-q", "--cluster", SCHEDULER, "-c", script]
        with subprocess.Popen(query, stdout=subprocess.PIPE) as client:
            # The files are deleted as soon as the query ends.
            sizes: dict[Path, int] = {}
            while client.poll() is None:
                with suppress(FileNotFoundError):
                    sizes |= {file: file.stat().st_size for file in Path(folder).rglob("*.arrow")}
                time.sleep(0.02)
            answer = client.communicate()[0]
    written = sum(size for file, size in sizes.items() if "spill" not in str(file))
    if answer != subprocess.check_output([cli, "-q", "-c", script]):
        sys.exit("the cluster's answer is not the local one")
    print(f"{written:,} bytes for {events:,} events: {written / events:.1f} an event")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*sys.argv[1:])
