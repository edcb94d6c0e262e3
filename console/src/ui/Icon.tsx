import type { VNode } from "preact";

/** Strokes on a grid of 16. */
const PATHS = {
  streams: "M2 4.5c2-2 4 2 6 0s4 2 6 0M2 8c2-2 4 2 6 0s4 2 6 0M2 11.5c2-2 4 2 6 0s4 2 6 0",
  explore: "M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0zM10.5 5.5 9.2 9.2l-3.7 1.3 1.3-3.7z",
  alerts: "M2.5 11.5h11L12 9.5v-3a4 4 0 0 0-8 0v3zM6.5 14h3",
  sql: "M2 3h12v10H2zM5 6.5 7 8l-2 1.5M8.5 10H11",
  reports: "M3.5 2h9v12h-9zM6 11V9M8 11V5.5M10 11V7.5",
  cluster: "M2.5 2.5h11V7h-11zM2.5 9h11v4.5h-11zM5 4.75h.5M5 11.25h.5",
  "audit-log": "M2.5 8a5.5 5.5 0 1 0 1.7-4L2.5 5.5M2.5 2.5v3h3M8 5v3l2 1.5",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  close: "m4 4 8 8M12 4l-8 8",
  column: "M2 3h12v10H2zM6 3v10M10 3v10",
  down: "M3.5 6 8 10.5 12.5 6",
  search: "M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0zM10.5 10.5 14 14",
  check: "m3 8.5 3.5 3.5L13 4.5",
  warning: "M8 2.5 14.5 13.5h-13zM8 6.5v3M8 11.5v.1",
  info: "M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0zM8 7.5V11M8 5v.1",
  left: "M10 3.5 5.5 8l4.5 4.5",
  right: "m6 3.5 4.5 4.5L6 12.5",
  play: "M4.5 3v10L13 8z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  copy: "M5.5 5.5h8v8h-8zM10.5 3.5v-1h-8v8h1",
  download: "M8 2.5V10M5 7.5l3 3 3-3M3 13.5h10",
  system: "M2 3h12v8H2zM5.5 13.5h5",
  light:
    "M10.5 8a2.5 2.5 0 1 1-5 0 2.5 2.5 0 0 1 5 0zM8 1.5V3M8 13v1.5M1.5 8H3M13 8h1.5M3.4 3.4l1 1M11.6 11.6l1 1M3.4 12.6l1-1M11.6 4.4l1-1",
  dark: "M13.5 9.5a5.7 5.7 0 1 1-7-7 5.5 5.5 0 0 0 7 7z",
  leave: "M6.5 2.5h-4v11h4M6.5 8H14M11.5 5.5 14 8l-2.5 2.5",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }): VNode {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
