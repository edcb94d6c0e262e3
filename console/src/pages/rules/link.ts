// What the URL of a rule's page asks for.

import type { JsonObject } from "../../api/json";
import { useParam } from "../../state/location";
import { parseGroup } from "../../text/rules";

export interface Link {
  /** The only group to show, and its JSON as the URL has it. */
  group?: JsonObject;
  groupText?: string;
  /** The start of the window whose failure is shown, or empty for the newest. */
  window: string;
  /** The JSON of that failure's group. It may be chosen while the page shows every group. */
  failureGroup?: string;
}

export function useLink(): Link {
  const [[named], [window], [chosen]] = [useParam("group"), useParam("window"), useParam("of")];
  const group = parseGroup(named);
  const groupText = group && named;
  return { group, groupText, window, failureGroup: groupText ?? (parseGroup(chosen) && chosen) };
}
