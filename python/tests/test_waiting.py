"""Streams, threads, Ctrl-C and progress. The endless queries would hang a wrong implementation."""

import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pytest

import datafusion_behavior as behavior
from datafusion_behavior import Connection

ENDLESS = "SELECT value FROM range(9000000000000000000)"
NEVER_DONE = f"SELECT sum(value % 3) FROM ({ENDLESS})"
FAILS_LATE = "SELECT arrow_cast(value, 'Int16') FROM range(40000)"


@contextmanager
def after(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """The timer's thread can act only if the query has released the GIL."""
    timer = threading.Timer(seconds, action)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def press_ctrl_c() -> None:
    signal.raise_signal(signal.SIGINT)


def test_rows_come_before_the_query_ends(db: Connection) -> None:
    assert db.sql(ENDLESS).fetchmany(2) == [(0,), (1,)]
    assert pa.RecordBatchReader.from_stream(db.sql(ENDLESS)).read_next_batch().num_rows > 0
    assert repr(db.sql(ENDLESS)).endswith("The first 40 rows; there are more")


def test_a_streamed_result_can_be_read_again(db: Connection) -> None:
    result = db.sql("SELECT value FROM range(50000)")
    assert result.fetchone() == (0,)
    assert pa.table(result).num_rows == len(result.to_polars()) == 50_000
    assert len(result.fetchall()) == 49_999


def test_the_rows_before_a_failure_never_pass_for_all(db: Connection) -> None:
    result = db.sql(FAILS_LATE)
    # Any core's rows may come first.
    assert result.fetchone() is not None
    for read in (result.to_arrow, result.fetchall) * 2:
        with pytest.raises(behavior.DataError):
            read()
    with pytest.raises(pa.ArrowException, match="32768"):
        pa.table(result)


def test_ctrl_c_cancels_a_query(db: Connection) -> None:
    with after(0.2, press_ctrl_c), pytest.raises(KeyboardInterrupt):
        db.sql(NEVER_DONE).fetchall()
    assert db.sql("SELECT 1").fetchall() == [(1,)]


def test_a_cancelled_write_leaves_no_file(db: Connection, tmp_path: Path) -> None:
    with after(0.5, press_ctrl_c), pytest.raises(KeyboardInterrupt):
        db.sql(f"COPY ({ENDLESS}) TO '{tmp_path}/out.csv'")
    db.close()
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_long_query_shows_progress_until_it_is_interrupted(
    capsys: pytest.CaptureFixture[str],
) -> None:
    db = behavior.connect(progress=True)
    with after(2, db.interrupt), pytest.raises(behavior.OperationalError, match="interrupted"):
        db.sql(NEVER_DONE).to_arrow()
    assert "Running for" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_makes_its_own_connection(db: Connection) -> None:
    def child() -> None:
        with pytest.raises(behavior.InterfaceError, match="fork"):
            db.sql("SELECT 1")
        assert behavior.connect().sql("SELECT 1").fetchall() == [(1,)]

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
