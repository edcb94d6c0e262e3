import type { VNode } from "preact";
import { useRef } from "preact/hooks";
import { routes } from "../../api/routes";
import type { RuleStatus } from "../../api/types";
import { useLive } from "../../state/live";
import { useParam } from "../../state/location";
import { counted, NONE, orNone } from "../../text/numbers";
import { periodMs, rangeOf, USUAL_RANGE } from "../../text/ranges";
import { LEARNED, specOf, valueFormat } from "../../text/rules";
import { ruleUrl, streamUrl } from "../../text/url";
import { toneOf } from "../../ui/Badge";
import { Empty, Loaded } from "../../ui/States";
import { FailureCard } from "./FailureCard";
import { RuleDetail } from "./RuleDetail";

export function RulesTab({ stream }: { stream: string }): VNode {
  const live = useLive(routes.rules(stream));
  const [named] = useParam("rule");

  // The worst rule opens by itself, and stays open when another becomes the worst.
  const first = useRef<string | undefined>(undefined);
  first.current ??= live.data?.[0]?.rule;
  const current = named || first.current;

  return (
    <Loaded live={live}>
      {(rules) => {
        const status = rules.find(({ rule }) => rule === current);
        const own = rules.filter(({ built_in }) => !built_in);
        return (
          <div class="rules">
            <nav class="card" aria-label="Rules">
              <RuleList title="Rules" stream={stream} rules={own} current={current} />
              {own.length === 0 && (
                <p class="muted">
                  None yet. <a href={streamUrl(stream, "edit")}>Write one</a>, or{" "}
                  <a href={`/new?stream=${stream}`}>have some suggested</a>.
                </p>
              )}
              {own.length < rules.length && (
                <RuleList
                  title="Built-in checks"
                  stream={stream}
                  rules={rules.filter(({ built_in }) => built_in)}
                  current={current}
                />
              )}
            </nav>
            {status ? (
              <RuleDetail key={status.rule} stream={stream} status={status} />
            ) : (
              <div class="stack">
                <Empty title={current ? `There is no rule ${current} now` : "Nothing checks this stream"}>
                  <a href={streamUrl(stream, "history")}>See how its rules have changed</a>
                </Empty>
                {current && <FailureCard stream={stream} rule={current} failures={[]} isOutdated={false} />}
              </div>
            )}
          </div>
        );
      }}
    </Loaded>
  );
}

interface ListProps {
  title: string;
  stream: string;
  rules: RuleStatus[];
  current?: string;
}

function RuleList({ title, stream, rules, current }: ListProps): VNode {
  const [since] = useParam("since");
  return (
    <>
      <h2>{title}</h2>
      {rules.map((status) => {
        const { rule, verdict, results, built_in } = status;
        const spec = specOf(status);
        const test = spec.check ?? spec.query;
        // The chosen range is carried along, unless this rule needs a longer one.
        const own = rangeOf(status);
        const isEnough = own === USUAL_RANGE || periodMs(since) >= periodMs(own);
        return (
          <a
            key={rule}
            href={ruleUrl(stream, rule, isEnough ? { since } : {})}
            aria-current={rule === current ? "true" : undefined}
            onClick={() => scrollTo(0, 0)}
          >
            <span class={`dot ${toneOf(verdict)}`} role="img" aria-label={verdict} title={verdict} />
            <span>
              {rule}
              {!built_in && test !== rule && <small class="line mono muted">{test}</small>}
            </span>
            <span class={verdict === "pass" ? "muted" : toneOf(verdict)}>
              {rule === LEARNED ? describeIncidents(status) : orNone(results[0]?.value, valueFormat(spec))}
            </span>
          </a>
        );
      })}
    </>
  );
}

function describeIncidents({ verdict, results }: RuleStatus): string {
  if (verdict === "fail") return counted(results.filter((one) => one.verdict === "fail").length, "change");
  return verdict === "pass" ? "usual" : NONE;
}
