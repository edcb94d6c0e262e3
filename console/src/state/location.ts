// The URL is the state of every view. Links are plain anchors, which are followed here without a reload.

import { useEffect } from "preact/hooks";
import { Store, useStore } from "./store";

const here = new Store(new URL(location.href));

const PAGES = /^\/($|(streams|explore|alerts|sql|cluster|reports|audit-log|new)(\/|$))/;

export function navigate(to: string | URL, { replace = false } = {}): void {
  const url = new URL(to, location.href);
  if (replace || url.href === location.href) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  if (url.pathname !== here.get().pathname) scrollTo(0, 0);
  here.set(url);
}

addEventListener("popstate", () => here.set(new URL(location.href)));

addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const isPlain = !(
    event.defaultPrevented ||
    event.metaKey ||
    event.ctrlKey ||
    event.shiftKey ||
    event.altKey
  );
  if (link && isPlain && link.origin === location.origin && PAGES.test(link.pathname) && !link.hash) {
    event.preventDefault();
    navigate(link.href);
  }
});

export const useUrl = (): URL => useStore(here);

/** The path's segments. A stream's name needs no escaping, so they are as the URL has them. */
export function usePath(): string[] {
  return useStore(here).pathname.split("/").filter(Boolean);
}

/** One parameter of the URL, which is left out while it has its usual value. Setting it adds no history. */
export function useParam(name: string, usual = ""): [string, (value: string) => void] {
  const set = (value: string): void =>
    navigate(withParams({ [name]: value === usual ? null : value }), { replace: true });
  return [useStore(here).searchParams.get(name) ?? usual, set];
}

/** The current URL, with some parameters set or removed. */
export function withParams(params: Record<string, string | null>): string {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(params)) {
    if (value === null) url.searchParams.delete(name);
    else url.searchParams.set(name, value);
  }
  return url.pathname + url.search;
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · Lancer`;
  }, [title]);
}
