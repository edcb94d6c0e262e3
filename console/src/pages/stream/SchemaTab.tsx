import type { VNode } from "preact";
import { routes } from "../../api/routes";
import type { ColumnChange, ColumnInfo } from "../../api/types";
import { useLive } from "../../state/live";
import { useParam } from "../../state/location";
import { matches, Search } from "../../ui/Controls";
import { Ago } from "../../ui/Figures";
import { Card } from "../../ui/Page";
import { Empty, Loaded } from "../../ui/States";
import { type Column, Table } from "../../ui/Table";
import { Misfits } from "./Misfits";

const SOURCES = { declared: "declared", format: "its format", inferred: "inferred", lancer: "Lancer" };

const COLUMNS: Column<ColumnInfo>[] = [
  {
    title: "Column",
    kind: "wide",
    cell: ({ name, field }) => (
      <>
        <code>{name}</code>{" "}
        {field !== null && field !== name && <small class="muted">the field {field}</small>}
      </>
    ),
  },
  { title: "Type", cell: ({ type }) => <span class="tag">{type}</span> },
  { title: "Source", cell: ({ source }) => <span class="muted">{SOURCES[source]}</span> },
];

const CHANGES: Column<ColumnChange>[] = [
  { title: "Column", kind: "wide", cell: ({ column }) => <code>{column}</code> },
  {
    title: "Change",
    cell: ({ from, to }) =>
      from ? (
        <span class="warn">
          {from} → {to}
        </span>
      ) : (
        `added as ${to}`
      ),
  },
  { title: "When", kind: "number", cell: ({ at }) => <Ago at={at} /> },
];

export function SchemaTab({ stream }: { stream: string }): VNode {
  const columns = useLive(routes.schema(stream));
  const changes = useLive(routes.schemaChanges(stream));
  const [search, setSearch] = useParam("q");
  return (
    <>
      {columns.data && <Misfits stream={stream} columns={columns.data} />}
      <div class="halves">
        <Card title="Columns" actions={<Search label="Search columns" value={search} onChange={setSearch} />}>
          <Loaded live={columns}>
            {(all) => {
              const found = all.filter(({ name, type }) => matches(search, name, type));
              if (found.length === 0)
                return <Empty title="No column matches">Try part of a name, or a type.</Empty>;
              return <Table isNarrow columns={COLUMNS} rows={found} keyOf={({ name }) => name} />;
            }}
          </Loaded>
        </Card>
        <Card title="Changes" note="newest first">
          <Loaded live={changes}>
            {(all) => {
              const found = all.filter(({ column, to }) => matches(search, column, to));
              if (found.length === 0)
                return (
                  <Empty title="No changes">
                    A column is listed here when it first appears, and when its type changes.
                  </Empty>
                );
              return (
                <Table
                  isNarrow
                  columns={CHANGES}
                  rows={found}
                  keyOf={({ at, column, to }) => `${at} ${column} ${to}`}
                />
              );
            }}
          </Loaded>
        </Card>
      </div>
    </>
  );
}
