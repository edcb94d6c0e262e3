// What a chart shows.

export interface Series {
  label: string;
  values: (number | null)[];
  /** The name of a colour in `tokens.css`, as are the others here. */
  colour: string;
  style?: "area" | "dashed" | "dotted";
  /** The range that was expected at each point. */
  expected?: ({ low: number; high: number } | null)[];
}

/** A limit, as it was at each point. */
export interface Threshold {
  label: string;
  values: (number | null)[];
  colour: string;
}

/** A stretch of time to draw behind the lines. */
export interface Band {
  fromMs: number;
  toMs: number;
  colour: string;
  label?: string;
}

export interface Picture {
  timesMs: number[];
  series: Series[];
  format: (value: number) => string;
  thresholds?: Threshold[];
  bands?: Band[];
  /** An instant to point out. */
  marker?: { atMs: number; label: string };
}
