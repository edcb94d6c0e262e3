"""Loads Parquet files into ClickHouse with a text index, and prints the seconds that it takes to find each id."""

import sys
import time

from chdb.session import Session

directory, files, *ids = sys.argv[1:]
session = Session(directory)
session.query(
    "create table app (_time DateTime64(6), level LowCardinality(String), message String, _seq Int64,"
    " index words message type text(tokenizer = 'splitByNonAlpha')) engine MergeTree order by _time"
)
session.query(f"insert into app select _time, level, message, _seq from file('{files}')")
# Merges would take a core from the searches.
while session.query("select count() from system.merges", "CSV").data().strip() != "0":
    time.sleep(1)
session.query("system stop merges")
for position, wanted in enumerate(ids):
    started = time.perf_counter()
    rows = session.query(f"select * from app where hasToken(message, '{wanted}')", "JSONEachRow").data()
    seconds = time.perf_counter() - started
    assert rows.count("\n") == 1 and wanted in rows, rows
    if position > 0:
        print(seconds)
