#!/usr/bin/env python3
"""64 connections run mixed queries beside each kind of load, under a memory limit and across kills.

    crowd.py PATH/TO/behavior-cli

Each load is a batch of users who all finish a funnel, so any answer shows whether it saw only whole
batches, each once. The shell needs the feature kafka. Kafka is librdkafka's mock cluster, inside
this process.
"""

import base64
import http.client
import itertools
import json
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import confluent_kafka
import pymysql
from serving import PASSWORD, Server, ask, serve

CONNECTIONS, USERS, KILLS = 64, 50, 2
FUNNEL = """SELECT batch, count(*), min(depth) FROM (
  SELECT batch, window_funnel(60, 'default', ts, event = 'view', event = 'buy') AS depth
  FROM events GROUP BY batch, uid) GROUP BY batch"""
TOO_LARGE = "SELECT count(*) FROM range(9000000) a JOIN range(9000000) b ON a.value*9 = b.value*9"

batches = itertools.count()
acknowledged: set[int] = set()
published: set[int] = set()
kafka = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 3})
[BROKER] = [f"{at.host}:{at.port}" for at in kafka.list_topics(timeout=60).brokers.values()]
JOB = f"""CREATE ROUTINE LOAD feed ON events PROPERTIES ('max_batch_interval' = '1')
  FROM KAFKA ('kafka_broker_list' = '{BROKER}', 'kafka_topic' = 'events',
    'property.kafka_default_offsets' = 'OFFSET_BEGINNING')"""


def rows_of(batch: int) -> list[tuple[int, int, int, str]]:
    return [
        (batch, uid, ts, step) for uid in range(USERS) for ts, step in enumerate(["view", "buy"])
    ]


def text_of(batch: int) -> str:
    return "".join("\t".join(map(str, row)) + "\n" for row in rows_of(batch))


def insert(_: Server, connection: Any) -> None:
    batch = next(batches)
    connection.cursor().executemany("INSERT INTO events VALUES (%s, %s, %s, %s)", rows_of(batch))
    acknowledged.add(batch)


def stream_load(server: Server, _: Any) -> None:
    batch, request = next(batches), http.client.HTTPConnection("127.0.0.1", server.http)
    login = "Basic " + base64.b64encode(f"root:{PASSWORD}".encode()).decode()
    headers = {"Authorization": login, "label": f"batch{batch}"}
    request.request("PUT", "/api/public/events/_stream_load", text_of(batch), headers)
    reply = json.load(request.getresponse())
    assert reply["Status"] == "Success", reply
    acknowledged.add(batch)


def publish() -> None:
    batch = next(batches)
    kafka.produce("events", text_of(batch))
    assert kafka.flush(60) == 0
    published.add(batch)


def wait_for_published(connection: Any) -> None:
    wanted, deadline = published.copy(), time.monotonic() + 300
    while missing := wanted - {row[0] for row in ask(connection, "SELECT batch FROM events")}:
        assert time.monotonic() < deadline, (missing, ask(connection, "SHOW ROUTINE LOAD"))
        time.sleep(0.2)


def routine_load(_: Server, connection: Any) -> None:
    """Leaves a batch on its way, for a kill to find."""
    wait_for_published(connection)
    publish()


def counts(_: Server, connection: Any) -> None:
    before = acknowledged.copy()
    found = dict(ask(connection, "SELECT batch, count(*) FROM events GROUP BY batch"))
    assert before <= found.keys() and set(found.values()) <= {2 * USERS}, found


def funnel(_: Server, connection: Any) -> None:
    before, found = acknowledged.copy(), ask(connection, FUNNEL)
    assert before <= {row[0] for row in found} and {row[1:] for row in found} <= {(USERS, 2)}, found


def long_result(_: Server, connection: Any) -> None:
    found = ask(connection, "SELECT value FROM range(10000) ORDER BY value DESC")
    assert found == [(value,) for value in reversed(range(10_000))]


def too_large(_: Server, connection: Any) -> None:
    try:
        ask(connection, TOO_LARGE)
    except pymysql.Error as error:
        if error.args[0] != 1041:
            raise
    else:
        raise AssertionError("the join fitted into its memory")


def crowd(server: Server) -> None:
    """Kills the server once each connection has had two answers."""
    killed, progress = threading.Event(), threading.Semaphore(0)

    def work(number: int) -> None:
        own: list[Callable[[Server, Any], None]] = [insert, stream_load, stream_load]
        own += [routine_load, routine_load, too_large]
        steps = own[number : number + 1] or [counts, funnel, long_result]
        choose = random.Random(number).choice
        try:
            connection = server.connect(autocommit=True, ssl_disabled=True)
            for _ in range(2):
                choose(steps)(server, connection)
        finally:
            progress.release()
        try:
            while True:
                choose(steps)(server, connection)
        except (pymysql.OperationalError, OSError, http.client.HTTPException):
            if not killed.is_set():
                raise

    with ThreadPoolExecutor(CONNECTIONS) as threads:
        workers = [threads.submit(work, number) for number in range(CONNECTIONS)]
        for _ in workers:
            progress.acquire()
        killed.set()
        server.process.kill()
    for worker in workers:
        worker.result()


def main() -> None:
    table = "CREATE TABLE events (batch INT, uid INT, ts BIGINT, event TEXT)"
    flags = ["--memory-limit", "256m", "--allow", f"kafka://{BROKER}"]
    publish()
    with tempfile.TemporaryDirectory() as folder:
        for start in range(KILLS + 1):
            with serve(sys.argv[1], Path(folder), *flags) as server:
                connection = server.connect()
                for sql in [table, JOB] if start == 0 else []:
                    ask(connection, sql)
                if start < KILLS:
                    crowd(server)
                else:
                    wait_for_published(connection)
                    counts(server, connection)
    print(f"crowd: ok, with {len(acknowledged)} loads and {len(published)} messages")


if __name__ == "__main__":
    main()
