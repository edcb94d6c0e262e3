// The buttons that stand beside a field or one of its values.

import type { VNode } from "preact";
import { negate, withTerm } from "../../text/search";
import { IconButton } from "../../ui/Button";
import { change, useView } from "./view";

export const filterBy = (term: string): void =>
  change(({ query }) => ({ query: withTerm(query, term), around: undefined }));

/** There are none for a value that has no term. */
export function FilterButtons({ term }: { term?: string }): VNode {
  return (
    <span class="filters">
      {term && (
        <>
          <IconButton icon="plus" label={`Filter for ${term}`} onClick={() => filterBy(term)} />
          <IconButton icon="minus" label={`Filter out ${term}`} onClick={() => filterBy(negate(term))} />
        </>
      )}
    </span>
  );
}

export function ColumnButton({ field }: { field: string }): VNode {
  const { columns } = useView();
  const isShown = columns.includes(field);
  return (
    <IconButton
      icon={isShown ? "close" : "column"}
      label={`${isShown ? "Remove" : "Add"} the column ${field}`}
      onClick={() =>
        change({ columns: isShown ? columns.filter((name) => name !== field) : [...columns, field] })
      }
    />
  );
}
