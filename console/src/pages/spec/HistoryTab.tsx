import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { routes } from "../../api/routes";
import type { Revision } from "../../api/types";
import { useLive } from "../../state/live";
import { navigate, useParam, withParams } from "../../state/location";
import { EditorButton } from "../../ui/Button";
import { Diff } from "../../ui/Code";
import { Ago } from "../../ui/Figures";
import { Card } from "../../ui/Page";
import { Loaded } from "../../ui/States";
import { RollBack } from "./RollBack";

const PAGE = 20;

export function HistoryTab({ stream }: { stream: string }): VNode {
  const [before] = useParam("before");
  const live = useLive(routes.revisions(stream, PAGE, before));
  const [target, setTarget] = useState<Revision>();
  const oldest = live.data?.at(-1)?.revision ?? 1;

  function showNewest(): void {
    setTarget(undefined);
    navigate(withParams({ before: null }));
    live.refresh();
  }

  const pages = (
    <>
      {before && (
        <a class="button small" href={withParams({ before: null })}>
          Newest
        </a>
      )}
      {live.data?.length === PAGE && oldest > 1 && (
        <a class="button small" href={withParams({ before: String(oldest) })}>
          Older
        </a>
      )}
    </>
  );
  return (
    <Card title="Revisions" note="every change to its YAML, from here or from lancer apply" actions={pages}>
      <Loaded live={live}>
        {(revisions) => (
          <ul class="list">
            {revisions.map((revision, at) => (
              <li key={revision.revision} aria-label={`Revision ${revision.revision}`}>
                <div class="row spread">
                  <Byline revision={revision} />
                  {at === 0 && !before ? (
                    <span class="tag">current</span>
                  ) : (
                    <EditorButton stream={stream} kind="small" onClick={() => setTarget(revision)}>
                      Roll back to this
                    </EditorButton>
                  )}
                </div>
                {revision.diff && <Diff diff={revision.diff} />}
              </li>
            ))}
          </ul>
        )}
      </Loaded>
      {target && (
        <RollBack stream={stream} target={target} onDone={showNewest} onClose={() => setTarget(undefined)} />
      )}
    </Card>
  );
}

export function Byline({ revision: { revision, by, at } }: { revision: Revision }): VNode {
  return (
    <span>
      <span class="name">Revision {revision}</span>{" "}
      <span class="muted">
        · {by && `by ${by}, `}
        <Ago at={at} />
      </span>
    </span>
  );
}
