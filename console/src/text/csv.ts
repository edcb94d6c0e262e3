import { type Json, plain } from "../api/json";

const NUMBER = /^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|Infinity)$/i;

/** Puts an apostrophe before text that a spreadsheet would run as a formula. */
const defuse = (text: string): string =>
  /^[=+\-@\t\r]/.test(text) && !NUMBER.test(text) ? `'${text}` : text;

/** Empty text is quoted and null is not, as in PostgreSQL. */
const quote = (text: string): string => (/^$|[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);

function record(values: Json[]): string {
  const fields = values.map((value) => (value === null ? "" : quote(defuse(plain(value)))));
  return `${fields.join(",")}\n`;
}

export const csv = (columns: string[], rows: Json[][]): Blob =>
  new Blob([columns, ...rows].map(record), { type: "text/csv" });
