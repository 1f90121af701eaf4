#!/usr/bin/env python3
"""Rows a second of Stream Load and Routine Load on loopback, each checked against the table.

    loading.py PATH/TO/release/behavior-cli [ROWS]

The shell needs the feature kafka. Kafka is librdkafka's mock cluster, inside this process. It keeps
few messages, so Routine Load gets half of the rows, and at most a million.
"""

import base64
import io
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from typing import Any

import confluent_kafka
import pyarrow.csv
import pyarrow.parquet
import pymysql

# What the mock cluster gives a new topic.
PARTITIONS = 4
PASSWORD = "only-for-this-run"
COLUMNS = ["user_id", "event", "event_time", "price"]
DESIGN = """(user_id BIGINT, event STRING, event_time DATETIME, price DOUBLE)
    DUPLICATE KEY (user_id, event_time) DISTRIBUTED BY HASH (user_id)"""
LINES = {
    "csv": "%d,%s,%s,%d.5",
    "json": '{"user_id":%d,"event":"%s","event_time":"%s","price":%d.5}',
}


def lines(kind: str, rows: int) -> list[bytes]:
    events = ["view", "cart", "order", "pay"]
    times = [f"2024-05-{1 + n % 28:02} {n % 24:02}:{n % 59:02}:07" for n in range(5_000)]
    values = ((n * 7919 % 50_000, events[n % 4], times[n % 5_000], n % 99) for n in range(rows))
    return [(LINES[kind] % row).encode() for row in values]


def as_parquet(csv: bytes) -> bytes:
    names, file = pyarrow.csv.ReadOptions(column_names=COLUMNS), io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.csv.read_csv(io.BytesIO(csv), names), file)
    return file.getvalue()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def connect(port: int) -> Any:
    for _ in range(100):
        try:
            return pymysql.connect(
                host="127.0.0.1", port=port, user="root", password=PASSWORD, autocommit=True
            ).cursor()
        except pymysql.OperationalError:
            time.sleep(0.1)
    sys.exit("the server did not start")


def count(sql: Any, table: str) -> int:
    sql.execute(f"SELECT count(*) FROM {table}")
    return int(sql.fetchone()[0])


def report(sql: Any, table: str, rows: int, start: float) -> None:
    seconds = time.monotonic() - start
    if count(sql, table) != rows:
        sys.exit(f"{table} has {count(sql, table)} rows of {rows}")
    print(f"{table:<15} {rows:>10,} rows {rows / seconds:>12,.0f} a second", flush=True)


def stream_load(sql: Any, port: int, kind: str, body: bytes, rows: int) -> None:
    table = f"stream_{kind}"
    sql.execute(f"CREATE TABLE {table} {DESIGN}")
    login = base64.b64encode(f"root:{PASSWORD}".encode()).decode()
    headers = {"Authorization": f"Basic {login}", "format": kind, "column_separator": ","}
    url = f"http://127.0.0.1:{port}/api/public/{table}/_stream_load"
    direct, start = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.monotonic()
    with direct.open(urllib.request.Request(url, body, headers, method="PUT")) as response:
        reply = json.load(response)
    if reply["Status"] != "Success":
        sys.exit(reply["Message"])
    report(sql, table, rows, start)


def routine_load(sql: Any, kafka: Any, broker: str, kind: str, messages: list[bytes]) -> None:
    table = f"routine_{kind}"
    for number, message in enumerate(messages):
        kafka.produce(table, message, partition=number % PARTITIONS)
    kafka.flush()
    reader = confluent_kafka.Consumer({"bootstrap.servers": broker, "group.id": "ends"})
    for partition in range(PARTITIONS):
        if reader.get_watermark_offsets(confluent_kafka.TopicPartition(table, partition), 10)[0]:
            sys.exit("the mock cluster has dropped messages: ask for fewer rows")
    reader.close()
    sql.execute(f"CREATE TABLE {table} {DESIGN}")
    start = time.monotonic()
    sql.execute(
        f"""CREATE ROUTINE LOAD {table} ON {table} COLUMNS TERMINATED BY ','
        PROPERTIES ('format' = '{kind}', 'max_batch_rows' = '{len(messages) // 4}')
        FROM KAFKA ('kafka_broker_list' = '{broker}', 'kafka_topic' = '{table}',
            'property.kafka_default_offsets' = 'OFFSET_BEGINNING')"""
    )
    while count(sql, table) < len(messages) and time.monotonic() < start + 60:
        time.sleep(0.05)
    report(sql, table, len(messages), start)
    sql.execute(f"STOP ROUTINE LOAD FOR {table}")


def main(cli: str, rows: int) -> None:
    kafka = confluent_kafka.Producer(
        {
            "test.mock.num.brokers": 1,
            "compression.type": "zstd",
            "queue.buffering.max.messages": 0,
            "linger.ms": 100,
            "log_level": 3,
        }
    )
    [broker] = [f"{at.host}:{at.port}" for at in kafka.list_topics(timeout=10).brokers.values()]
    port, http = free_port(), free_port()
    flags = ["--listen", f"127.0.0.1:{port}", "--http", f"127.0.0.1:{http}"]
    with tempfile.TemporaryDirectory() as folder:
        server = subprocess.Popen(
            [cli, "serve", "--database", folder, "--allow", f"kafka://{broker}", *flags],
            env={**os.environ, "BEHAVIOR_PASSWORD": PASSWORD},
            stderr=subprocess.DEVNULL,
        )
        try:
            sql = connect(port)
            for kind in LINES:
                text = lines(kind, rows)
                body = b"\n".join(text)
                stream_load(sql, http, kind, body, rows)
                if kind == "csv":
                    stream_load(sql, http, "parquet", as_parquet(body), rows)
                routine_load(sql, kafka, broker, kind, text[: min(rows // 2, 1_000_000)])
        finally:
            server.kill()
            server.wait()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 2_000_000)
