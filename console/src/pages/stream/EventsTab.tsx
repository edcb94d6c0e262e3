import type { VNode } from "preact";
import { useParam } from "../../state/location";
import { identifier } from "../../text/sql";
import { sqlUrl } from "../../text/url";
import { Notice } from "../../ui/States";
import { Explorer } from "../explore/ExplorePage";

export function EventsTab({ stream }: { stream: string }): VNode {
  // A bookmark may have a SQL filter, which must not seem to apply.
  const [where] = useParam("where");
  const sql = `select *\nfrom ${identifier(stream)}\nwhere ${where}\norder by _time desc\nlimit 100`;
  return (
    <>
      {where && (
        <Notice tone="warn">
          This page does not apply the link's SQL filter. <a href={sqlUrl(sql)}>Run it as a query</a>
        </Notice>
      )}
      <Explorer stream={stream} />
    </>
  );
}
