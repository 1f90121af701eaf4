#!/usr/bin/env python3
"""Loads the collector on loopback, then checks that every acknowledged event is in the table.

    collect.py PATH/TO/release/behavior-cli FOLDER [SECONDS]

The spool and the table go under FOLDER, which should be on a real disk. Every event has its own
id. The rate counts the time until the last event has landed. Linux only, for the peak memory.
"""

import asyncio
import itertools
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

EVENT = (
    b'{"id":"%032x","uuid":"visitor-%d","event_time":%d,"page":"shop.example/item",'
    b'"element":"buy","attrs":{"item":%d,"source":"mail","price":12.5}}'
)
REQUEST = b"POST /v1/web/click HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s"
# Events in a request, and connections.
LOADS = [(1, 64), (500, 8)]


async def client(port: int, batch: int, ids: Iterator[int], until: float) -> int:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    accepted = 0
    while time.monotonic() < until:
        now = time.time_ns() // 1_000_000
        events = (EVENT % (n, n % 100_000, now, n % 999) for n in itertools.islice(ids, batch))
        body = b"[" + b",".join(events) + b"]"
        writer.write(REQUEST % (len(body), body))
        head = await reader.readuntil(b"\r\n\r\n")
        length = int(head.split(b"content-length: ")[1].split(b"\r")[0])
        accepted += (await reader.readexactly(length)).count(b"accepted")
    writer.close()
    return accepted


async def load(port: int, batch: int, connections: int, seconds: float) -> int:
    ids, until = itertools.count(), time.monotonic() + seconds
    return sum(await asyncio.gather(*(client(port, batch, ids, until) for _ in range(connections))))


def measure(cli: str, folder: str, batch: int, connections: int, seconds: float) -> bool:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--listen", f"127.0.0.1:{port}", "--table", "events", "--spool", "spool"]
    with subprocess.Popen([cli, "collect", *flags], cwd=folder, stderr=subprocess.PIPE) as server:
        assert server.stderr and b"listening" in server.stderr.readline()
        start = time.monotonic()
        try:
            accepted = asyncio.run(load(port, batch, connections, seconds))
        finally:
            server.terminate()
        peak_kilobytes = os.wait4(server.pid, 0)[2].ru_maxrss
        rate = accepted / (time.monotonic() - start)
    query = [
        cli,
        "-q",
        "--format",
        "csv",
        "-c",
        "SELECT count(DISTINCT id), count(*) FROM 'events/'",
    ]
    counts = subprocess.check_output(query, cwd=folder, text=True).splitlines()[1].split(",")
    print(f"| {batch} | {connections} | {accepted:,} | {rate:,.0f} | {peak_kilobytes // 1024} MB |")
    return counts == [str(accepted)] * 2


def main(cli: str, parent: str, seconds: str = "30") -> int:
    print("| events a request | connections | events | events a second | peak RSS |")
    print("|---" * 5 + "|")
    for batch, connections in LOADS:
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            if not measure(os.path.abspath(cli), folder, batch, connections, float(seconds)):
                sys.exit("the table does not hold each acknowledged event once")
    return 0


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
