// Controls whose state is in the URL.

import type { ComponentChildren, VNode } from "preact";
import { useEffect, useId, useRef } from "preact/hooks";
import { Icon } from "./Icon";

interface ChoiceProps<T extends string> {
  label: string;
  options: readonly T[];
  value: string;
  onChange: (value: T) => void;
  show?: (option: T) => ComponentChildren;
}

/** Radio buttons in a row, so the arrow keys move among them. */
export function Choice<T extends string>({ label, options, value, onChange, show }: ChoiceProps<T>): VNode {
  const name = useId();
  return (
    <div class="choice" role="radiogroup" aria-label={label}>
      {options.map((option) => (
        <label key={option}>
          <input type="radio" name={name} checked={option === value} onChange={() => onChange(option)} />
          {show?.(option) ?? option}
        </label>
      ))}
    </div>
  );
}

interface SearchProps {
  label: string;
  placeholder?: string;
  value: string;
  onChange: (value: string) => void;
}

/** A page's search box, which `/` goes to. */
export function Search({ label, placeholder = label, value, onChange }: SearchProps): VNode {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    function focus(event: KeyboardEvent): void {
      const isTyping = event.target instanceof Element && event.target.matches("input, select, .editor");
      if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      input.current?.focus();
    }
    addEventListener("keydown", focus);
    return () => removeEventListener("keydown", focus);
  }, []);
  return (
    <div class="search">
      <Icon name="search" />
      <input
        ref={input}
        type="search"
        aria-label={label}
        placeholder={placeholder}
        autoCapitalize="off"
        spellcheck={false}
        value={value}
        onInput={(event) => onChange(event.currentTarget.value)}
      />
      <kbd aria-hidden="true">/</kbd>
    </div>
  );
}

/** Whether each word of a search is in one of the texts. */
export function matches(search: string, ...texts: (string | null)[]): boolean {
  const all = texts.join(" ").toLowerCase();
  return search
    .toLowerCase()
    .split(/\s+/)
    .every((word) => all.includes(word));
}

export interface Tab {
  title: string;
  href: string;
  isCurrent: boolean;
  mark?: ComponentChildren;
}

export function Tabs({ label, tabs }: { label: string; tabs: Tab[] }): VNode {
  const bar = useRef<HTMLElement>(null);
  const current = tabs.findIndex((tab) => tab.isCurrent);
  // A mark may come later, and push the current tab out of a phone's view.
  const marks = tabs.filter(({ mark }) => mark).length;
  useEffect(() => {
    const [all, tab] = [bar.current, bar.current?.children[current]];
    if (!all || !tab) return;
    const middle = (box: DOMRect): number => box.left + box.width / 2;
    all.scrollLeft += middle(tab.getBoundingClientRect()) - middle(all.getBoundingClientRect());
  }, [current, marks]);
  return (
    <nav ref={bar} class="tabs" aria-label={label}>
      {tabs.map(({ title, href, isCurrent, mark }) => (
        <a key={title} href={href} aria-current={isCurrent ? "page" : undefined}>
          {title} {mark}
        </a>
      ))}
    </nav>
  );
}
