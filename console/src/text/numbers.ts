// Numbers as people read them.

/** In place of a figure that there is nothing to take from. */
export const NONE = "–";

/** In place of a figure that exists, but that the server cannot tell. */
export const UNKNOWN = "unknown";

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
const FINE = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });

export const count = (value: number | bigint): string => WHOLE.format(value);
export const compact = (value: number): string => COMPACT.format(value).replace("K", "k");
export const rate = (value: number): string => `${compact(value)}/s`;

export const counted = (value: number, one: string, many = `${one}s`): string =>
  `${count(value)} ${value === 1 ? one : many}`;

/** Four digits, or all of the whole ones. */
export const decimal = (value: number | bigint): string =>
  typeof value === "bigint" || Math.abs(value) >= 1000 ? count(value) : FINE.format(value);

/** Any loss matters, so a little is never shown as none. */
export const percent = (value: number): string =>
  value > 0 && value < 0.001 ? "<0.001%" : `${SHORT.format(value)}%`;

export function bytes(value: number): string {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.max(
    0,
    units.findLastIndex((_, power) => value >= 0.9995 * 1000 ** power),
  );
  return `${SHORT.format(value / 1000 ** power)} ${units[power]}`;
}

const TIME_UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
] as const;

export function duration(ms: number): string {
  const [unit, size] = TIME_UNITS.find(([, size]) => Math.abs(ms) >= size) ?? ["ms", 1];
  return `${SHORT.format(ms / size)} ${unit}`;
}

export const orNone = <T>(value: T | null | undefined, format: (value: T) => string): string =>
  value === null || value === undefined ? NONE : format(value);

export const sum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

/** The sum of figures of which some may be unknown. */
export function knownSum(values: (number | null)[], format: (value: number) => string): string {
  const known = values.filter((value) => value !== null);
  if (known.length === values.length) return format(sum(known));
  return sum(known) > 0 ? `≥ ${format(sum(known))}` : UNKNOWN;
}
