"""Reads an Iceberg table again and again until its input ends, and prints how many times it has.

Each read must have every event once, all that the last had, and an amount for each.
"""

import select
import sys

import requests
from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import NoSuchTableError

url, name = sys.argv[1:]
seen, reads = set(), 0
while not select.select([sys.stdin], [], [], 0.1)[0]:
    try:
        table = load_catalog("lake", type="rest", uri=url).load_table(name)
    except (NoSuchTableError, requests.ConnectionError):
        continue
    rows = table.scan().to_arrow().to_pylist()
    numbers = {row["n"] for row in rows}
    assert len(numbers) == len(rows) and seen <= numbers, (len(numbers), len(rows), len(seen))
    assert all(row["amount"] is not None for row in rows)
    seen, reads = numbers, reads + 1
print(reads)
