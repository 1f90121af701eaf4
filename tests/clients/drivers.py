#!/usr/bin/env python3
"""Runs real MySQL clients against `behavior-cli serve`.

    drivers.py PATH/TO/behavior-cli PATH/TO/mariadb-java-client.jar [CHECK ...]

`mysql`, `java` and `openssl` must be on the PATH.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

# First, because it needs its own OpenSSL to be loaded and not the system's.
import _mysql_connector  # noqa: F401
import mysql.connector
import pymysql
import sqlalchemy
from serving import PASSWORD, Server, ask, serve

CLI, JAR = (str(Path(path).resolve()) for path in sys.argv[1:3])
ROOT = Path(__file__).resolve().parents[2]
AWKWARD = "it's \\ \\' \" \\% ? ; -- \0 \n 登录 😀"
VALUES = {
    "TRUE": 1,
    "CAST(-128 AS TINYINT)": -128,
    "CAST(-300 AS SMALLINT)": -300,
    "CAST(4000000000 AS INT UNSIGNED)": 4_000_000_000,
    "-9007199254740993": -9_007_199_254_740_993,
    "CAST(9000000000000000000 AS UNSIGNED)": 9 * 10**18,
    "CAST(0.5 AS FLOAT)": 0.5,
    "1e300": 1e300,
    "CAST('-12.50' AS DECIMAL(9, 2))": Decimal("-12.50"),
    "CAST(NULL AS INT)": None,
    "NULL": None,
    "''": "",
    "arrow_cast('a', 'Dictionary(Int32, Utf8)')": "a",
    "X'00ff'": b"\x00\xff",
    "DATE '1969-12-31'": date(1969, 12, 31),
    "CAST('2024-05-07 01:02:03.25' AS DATETIME)": datetime(2024, 5, 7, 1, 2, 3, 250_000),
    "arrow_cast(0, 'Timestamp(Second, Some(\"UTC\"))')": datetime(1970, 1, 1, 8),
    "TIME '01:02:03.5'": timedelta(seconds=3723.5),
    "[1, NULL]": "[1,null]",
}
ALL_VALUES = "SELECT " + ", ".join(f"{value} AS c{at}" for at, value in enumerate(VALUES))


def same(actual: object, wanted: object) -> None:
    assert actual == wanted, f"{actual!r} is not {wanted!r}"


@contextmanager
def refused(number: int) -> Iterator[None]:
    try:
        yield
    except (pymysql.Error, mysql.connector.Error) as error:
        assert error.args[0] == number, error
    else:
        raise AssertionError(f"no error {number}")


def run(*command: str | Path, script: str = "") -> str:
    environment = {**os.environ, "MYSQL_PWD": PASSWORD, "LC_ALL": "C.UTF-8"}
    return subprocess.check_output(command, input=script, text=True, cwd=ROOT, env=environment)


def mysql_client(server: Server, script: str, *flags: str) -> str:
    address = ["--host=127.0.0.1", f"--port={server.port}", "--user=root"]
    return run("mysql", "--no-defaults", *address, *flags, script=script)


def article(server: Server, _: Path) -> None:
    script = (ROOT / "examples/doris.sql").read_text()
    wanted = run(CLI, "--quiet", "--format", "csv", script=script)
    same(mysql_client(server, script).replace("\t", ",").split(), wanted.split())
    same(mysql_client(server, "USE public; SELECT database()", "-N"), "public\n")
    assert "root@127.0.0.1" in mysql_client(server, "status", "--commands")


def text_queries(server: Server, _: Path) -> None:
    connection = server.connect(database="public", client_flag=1 << 16)
    ask(connection, "SET time_zone = '+08:00'")
    same(ask(connection, ALL_VALUES), [tuple(VALUES.values())])
    with connection.cursor() as cursor:
        cursor.execute("SELECT 1, 'a', COUNT(*), sum(n) + 1, n, t.n FROM (SELECT 5 n) t GROUP BY n")
        headings = [column[0] for column in cursor.description]
        same(headings, ["1", "a", "COUNT(*)", "sum(n) + 1", "n", "n"])
    for mode in ["NO_BACKSLASH_ESCAPES", ""]:
        ask(connection, "SET sql_mode = %s", mode)
        same(ask(connection, "SELECT %s AS s", AWKWARD), [(AWKWARD,)])
    # This row takes two packets.
    same(len(ask(connection, "SELECT repeat('x', 17000000)")[0][0]), 17_000_000)
    with refused(1153):
        ask(connection, "SELECT %s", "x" * 17_000_000)
    with connection.cursor() as cursor:
        cursor.execute("SELECT ';'; CREATE TABLE p (n INT NOT NULL); INSERT INTO p VALUES (1), (2)")
        same(cursor.fetchall(), ((";",),))
        same([cursor.nextset() and cursor.rowcount for _ in range(3)], [0, 2, None])
    with refused(1196):
        connection.rollback()
    same(
        ask(connection, "SHOW FULL COLUMNS FROM p FROM public"),
        [("n", "int", None, "NO", "", None, "", "select", "")],
    )
    same(
        ask(connection, "SHOW VARIABLES WHERE variable_name = 'autocommit'"), [("autocommit", "0")]
    )
    columns = (
        "SELECT table_schema, DATA_TYPE FROM information_schema.COLUMNS WHERE table_name = 'p'"
    )
    same(ask(connection, columns), [("public", "int")])
    assert ask(connection, "SHOW FUNCTIONS LIKE 'upper'")
    for sql, number in [("SELEC 1", 1064), ("SELECT * FROM no", 1146), ("SET NAMES gbk", 1231)]:
        with refused(number):
            ask(connection, sql)
    with refused(1049):
        server.connect(database="no")


def prepared_statements(server: Server, _: Path) -> None:
    for is_pure in [True, False]:
        connection: Any = mysql.connector.connect(
            host="127.0.0.1",
            port=server.port,
            user="root",
            password=PASSWORD,
            time_zone="+08:00",
            use_pure=is_pure,
        )
        cursor = connection.cursor(prepared=True)
        cursor.execute(ALL_VALUES)
        same(cursor.fetchall(), [tuple(VALUES.values())])
        moment = datetime(2024, 5, 7, 1, 2, 3, 4)
        # The C extension cuts text at a NUL.
        text = AWKWARD if is_pure else AWKWARD.replace("\0", "")
        for value in [text, -5, 2**40, 0.5, None, b"\xff'", moment, moment.date()]:
            cursor.execute("SELECT ? AS v, '?' AS mark", [value])
            same(cursor.fetchall(), [(value, "?")])
        cursor.execute("SELECT 1-? AS n, ? AS t LIMIT ?", [-1, time(1, 2), 1])
        same(cursor.fetchall(), [(2, timedelta(minutes=62))])
        funnel = """SELECT window_funnel(?, ?, ts, e = ?, e = ?) AS depth
                    FROM (VALUES (0, 'view'), (45, 'buy')) AS events(ts, e)"""
        for window, depth in [(60, 2), (30, 1)]:
            cursor.execute(funnel, [window, "default", "view", "buy"])
            same(cursor.fetchall(), [(depth,)])
        connection.start_transaction(readonly=True)
        with refused(1792):
            connection.cmd_query("CREATE OR REPLACE VIEW v AS SELECT 1")
        connection.commit()
        connection.cmd_query("CREATE OR REPLACE VIEW v AS SELECT 1")
        connection.reset_session()
        connection.close()


def reflection(server: Server, folder: Path) -> None:
    url = sqlalchemy.URL.create("mysql+pymysql", "root", None, "127.0.0.1", server.port, "shop")
    (folder / "visits.csv").write_text("page,hits\nhome,3\n")
    setup = server.connect(autocommit=True)
    for sql in [
        "CREATE DATABASE shop",
        """CREATE TABLE shop.orders (id BIGINT NOT NULL, at DATETIME, note STRING COMMENT 'why',
           price DECIMAL(9, 2), tag VARCHAR(8)) UNIQUE KEY (id) DISTRIBUTED BY HASH (id)""",
        "CREATE VIEW shop.prices AS SELECT price FROM shop.orders",
        f"CREATE EXTERNAL TABLE shop.visits STORED AS CSV LOCATION '{folder}/visits.csv'",
    ]:
        ask(setup, sql)
    engine = sqlalchemy.create_engine(url, connect_args={"password": PASSWORD.encode()})
    inspector, all_tables = sqlalchemy.inspect(engine), sqlalchemy.MetaData()
    with warnings.catch_warnings(action="error"):
        all_tables.reflect(engine, views=True)
    same(inspector.get_view_names(), ["prices"])
    same([inspector.has_table(name) for name in ["orders", "no"]], [True, False])
    same(
        {name: [str(c.type) for c in table.columns] for name, table in all_tables.tables.items()},
        {
            "orders": ["BIGINT", "DATETIME", "TEXT", "DECIMAL(9, 2)", "VARCHAR(8)"],
            "prices": ["DECIMAL(9, 2)"],
            "visits": ["TEXT", "BIGINT"],
        },
    )
    orders, row = all_tables.tables["orders"], (1, datetime(2024, 5, 7), AWKWARD, Decimal(2), None)
    with engine.begin() as connection:
        connection.execute(orders.insert().values(row))
        same(connection.execute(orders.select().limit(5)).all(), [row])


def jdbc(server: Server, _: Path) -> None:
    for on_server in ["false", "true"]:
        url = f"jdbc:mariadb://127.0.0.1:{server.port}/public?useServerPrepStmts={on_server}"
        url += "&passwordCharacterEncoding=UTF-8"
        run("java", "--class-path", JAR, "tests/clients/Jdbc.java", url)


def tls(_: Server, folder: Path) -> None:
    (folder := folder / "tls").mkdir()
    certificate, key = folder / "cert.pem", folder / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    run("openssl", *request.split(), *names, "-keyout", key, "-out", certificate)
    with serve(CLI, folder, "--tls-cert", certificate, "--tls-key", key) as server:
        verified = ["--ssl-mode=VERIFY_IDENTITY", f"--ssl-ca={certificate}", "-N"]
        same(mysql_client(server, "SELECT 1", *verified), "1\n")
        connection = server.connect(ssl_ca=str(certificate), ssl_verify_cert=True)
        same(len(ask(connection, "SELECT * FROM range(100000)")), 100_000)
        with refused(3159):
            server.connect(ssl_disabled=True)


def main() -> None:
    os.chdir(ROOT)
    checks = [article, text_queries, prepared_statements, reflection, tls, jdbc]
    chosen = sys.argv[3:] or [check.__name__ for check in checks]
    for name in chosen:
        with (
            tempfile.TemporaryDirectory() as folder,
            serve(CLI, Path(folder), "--allow", folder, "--allow", ROOT / "examples") as server,
        ):
            {check.__name__: check for check in checks}[name](server, Path(folder))
        print(f"{name}: ok")


if __name__ == "__main__":
    main()
