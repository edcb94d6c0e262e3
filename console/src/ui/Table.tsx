import type { ComponentChildren, VNode } from "preact";

export interface Column<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** A `wide` one takes the room that is left, and a whole line on a phone. `actions` has no visible title. */
  kind?: "number" | "wide" | "actions";
  hint?: string;
}

interface Props<Row> {
  columns: Column<Row>[];
  rows: Row[];
  keyOf: (row: Row, at: number) => string;
  /** Keeps it a table on a phone, where one with more columns becomes a list of labelled figures. */
  isNarrow?: boolean;
}

export function Table<Row>({ columns, rows, keyOf, isNarrow = false }: Props<Row>): VNode {
  return (
    <div class="scroll">
      <table class={isNarrow ? "table" : "table stacks"}>
        <thead>
          <tr>
            {columns.map(({ title, kind, hint }) => (
              <th key={title} scope="col" class={kind} title={hint}>
                <span class={kind === "actions" ? "unseen" : undefined}>{title}</span>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, at) => (
            <tr key={keyOf(row, at)}>
              {columns.map(({ title, kind, cell }) => (
                <td key={title} class={kind} data-title={title}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
