"""Queries the stream `orders` with psycopg, and with pandas through SQLAlchemy."""

import math
import sys
import threading
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas
import psycopg
import requests
import sqlalchemy

address, token, events, admin = sys.argv[1:]
url = f"postgresql://anyone:{token}@{address}/lancer"
time = datetime(2026, 12, 1, 8, 0, 0, 250_000, UTC)
first = (1, time, "it's \\ 支", True, Decimal("19.99"), date(2026, 12, 1), b"\0\xff", 1.5)
names = ["n", "_time", "who", "ok", "price", "day", "raw", "took"]

with psycopg.connect(url) as connection:
    for mark, binary in [("%t", False), ("%b", True), ("%s", False)]:
        equal = " and ".join(f"{name} = {mark}" for name in names)
        sql = f"select {', '.join(names)}, items from orders where {equal} and n = any({mark})"
        rows = connection.execute(sql, (*first, [1, 7]), binary=binary).fetchall()
        assert rows == [(*first, [{"sku": "a"}])], rows
        sql = f"select price, ok from orders where _time > {mark} + {mark} and search({mark})"
        rows = connection.execute(sql, (time, timedelta(minutes=1), "BO"), binary=binary).fetchall()
        assert rows == [(Decimal("-0.05"), None)], rows

    for text in ["' or true --", "\\'; select 1", "a''b", "$1"]:
        assert connection.execute(
            "select %s, count(*) from orders where who = %s", (text, text)
        ).fetchall() == [(text, 0)]

    sql = "select column_name, data_type from information_schema.columns where table_name = %s order by ordinal_position"
    assert connection.execute(sql, ("orders",)).fetchall()[3] == ("n", "bigint")

    sql = "select count(*), 7 / %s, -%s, %s, 'NaN'::double, '-inf'::double from orders where who = any(%s) limit %s"
    exact = Decimal("12345678901234567.89")
    [(count, quotient, negated, same, nan, lowest)] = connection.execute(
        sql, (Decimal(2), -5, exact, ["bo", 'a"b'], "1")
    ).fetchall()
    assert (count, quotient, negated, same, lowest) == (
        1,
        Decimal("3.5"),
        5,
        exact,
        -float("inf"),
    ) and math.isnan(nan)
    now, local = connection.execute(
        "select now(), _time at time zone 'Asia/Shanghai' from orders order by n"
    ).fetchone()
    assert now.tzinfo and local.isoformat() == "2026-12-01T16:00:00.250000", (now, local)
    assert connection.execute(
        "with pg_mine as (select n from orders) select count(*) from pg_mine"
    ).fetchone() == (2,)
    assert connection.execute("select count(*) from pg_catalog.pg_index").fetchone() == (0,)
    assert connection.execute("select 1 + count(*) from pg_catalog.pg_index").fetchone() == (1,)
    assert connection.execute("select rolname, max(oid) from pg_roles group by 1").fetchall() == []
    for sql, values, refusal in [
        ("select count(*) from pg_logs", (), "may not read"),
        ("select to_char(_time, 'YYYY-MM-DD') from orders", (), "to_char takes"),
        ("select 1" + "::int" * 8000, (), "at most 3000"),
        (f"select 1 from orders where who in ({', '.join(['%(a)s'] * 300)})", {"a": "x" * 900_000}, "16 MiB"),
    ]:
        try:
            connection.execute(sql, values or None)
            raise AssertionError(sql)
        except psycopg.ProgrammingError as error:
            assert refusal in str(error), error

    # A prepared statement sees a column that comes later.
    width = len(connection.execute("select * from orders", prepare=True).description)
    requests.post(
        events, json={"n": 3, "later": 1}, headers={"Authorization": f"Bearer {admin}"}
    ).raise_for_status()
    assert len(connection.execute("select * from orders", prepare=True).description) == width + 1

    endless = "with recursive r(n) as (select 1 union all select n + 1 from r) select count(*) from r, orders"
    is_over = threading.Event()

    def cancel():
        while not is_over.wait(0.1):
            connection.cancel()

    canceller = threading.Thread(target=cancel)
    canceller.start()
    try:
        connection.execute(endless)
        raise AssertionError("the query has ended by itself")
    except psycopg.errors.QueryCanceled:
        pass
    finally:
        is_over.set()
        canceller.join()
    assert connection.execute("select 1").fetchone() == (1,)

engine = sqlalchemy.create_engine(url.replace("postgresql", "postgresql+psycopg"))
frame = pandas.read_sql(
    "select n, _time, took from orders where n < %(n)s order by n", engine, params={"n": 3}
)
assert list(frame["n"]) == [1, 2] and frame["_time"][0] == time and frame["took"].dtype == "float64", frame
assert sqlalchemy.inspect(engine).get_table_names() == ["orders"]
assert "public" in sqlalchemy.inspect(engine).get_schema_names()
whole = pandas.read_sql_table("orders", engine)
assert sorted(whole["n"]) == [1, 2, 3] and {"price", "items", "_time"} < set(whole.columns), whole
print("done")
