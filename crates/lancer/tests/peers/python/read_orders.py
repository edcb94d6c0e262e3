"""Prints, as JSON, what each reader makes of the orders: their count, their amounts and their items' worth.

Its arguments are the directory of a `files` sink, and the URL and table of an Iceberg catalog.
"""

import json
import sys

import pandas
import polars
import pyarrow
import pyarrow.compute
import pyarrow.parquet
from pyiceberg.catalog import load_catalog


def sums(orders):
    items = pyarrow.compute.list_flatten(orders["items"]).to_pylist()
    worth = sum(item["quantity"] * item["price"] for item in items)
    return [orders.num_rows, round(sum(orders["amount"].to_pylist()), 2), round(worth, 2)]


directory, url, name = sys.argv[1:]
table = load_catalog("lake", type="rest", uri=url).load_table(name)
tables = {
    "pyarrow": pyarrow.parquet.read_table(directory),
    "polars": polars.read_parquet(directory).to_arrow(),
    "pandas": pyarrow.Table.from_pandas(pandas.read_parquet(directory)[["amount", "items"]]),
    "pyiceberg": table.scan().to_arrow(),
}
found = {reader: sums(orders) for reader, orders in tables.items()}
# Bounds and partitions must rule out some files, and no row.
some = table.scan(row_filter="order_id < 100")
assert some.to_arrow().num_rows == 100 and len(list(some.plan_files())) < len(list(table.scan().plan_files()))
print(json.dumps(found))
