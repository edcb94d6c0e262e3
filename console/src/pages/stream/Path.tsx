import type { VNode } from "preact";
import { setPaused } from "../../api/commands";
import { routes } from "../../api/routes";
import type { Audit, SinkAudit, StreamSpec } from "../../api/types";
import { useAction } from "../../state/action";
import { useLive } from "../../state/live";
import { count, sum } from "../../text/numbers";
import { streamUrl } from "../../text/url";
import { Badge, type Tone } from "../../ui/Badge";
import { AdminButton } from "../../ui/Button";
import { Trouble } from "../../ui/Figures";
import { Card } from "../../ui/Page";
import { FailureNotice, Loaded, Notice } from "../../ui/States";

/** A stream's way from its producers through the buffer to each sink, with the ledger's counts on it. */
export function Path({ spec }: { spec: StreamSpec }): VNode {
  const live = useLive(routes.audit(spec.stream));
  return (
    <Card title="Path" note="the ledger's counts since the stream was created">
      <Loaded live={live}>
        {(audit) => (
          <div class="path">
            <div class="stage">
              <h3>
                {spec.source ? (
                  `Topic ${spec.source.kafka.topic}`
                ) : (
                  <a href={streamUrl(spec.stream, "producers")}>Producers</a>
                )}
              </h3>
              <dl>
                <Count label="sent" value={audit.accepted + audit.missing} />
                <Count label="missing" value={audit.missing} tone="bad" />
              </dl>
            </div>
            <div class="stage fed">
              <h3>Buffer</h3>
              <dl>
                <Count label="accepted" value={audit.accepted} />
                <Count label="duplicates" value={audit.duplicates} />
              </dl>
            </div>
            <ul class="sinks">
              {Object.entries(audit.sinks).map(([name, counts]) => (
                <li key={name} aria-label={`Sink ${name}`}>
                  <Sink name={name} counts={counts} spec={spec} audit={audit} onChange={live.refresh} />
                </li>
              ))}
              {Object.keys(audit.sinks).length === 0 && (
                <li class="stage fed muted">
                  <p>
                    It has no sink, so its events are only checked.{" "}
                    <a href={streamUrl(spec.stream, "edit")}>Add one</a>
                  </p>
                </li>
              )}
            </ul>
          </div>
        )}
      </Loaded>
    </Card>
  );
}

interface SinkProps {
  name: string;
  counts: SinkAudit;
  spec: StreamSpec;
  audit: Audit;
  onChange: () => void;
}

function Sink({ name, counts, spec, audit, onChange }: SinkProps): VNode {
  const {
    delivered,
    pending,
    filtered,
    dead_lettered,
    quarantined = 0,
    released = 0,
    lost,
    paused = false,
    error,
  } = counts;
  const toggle = useAction(() => setPaused(spec.stream, name, !paused).then(onChange));
  const accounted = sum([delivered, pending, filtered, dead_lettered, quarantined, lost]);
  const { type, where } = spec.sinks[name] ?? {};
  return (
    <div class="stage fed">
      <header class="row">
        <h3>{name}</h3>
        <small class="muted">{where ? `${type} where ${where}` : type}</small>
        {paused ? <Badge state="paused" /> : error && <Badge state="failing" />}
        <AdminButton
          kind="small"
          icon={paused ? "play" : "pause"}
          onClick={toggle.run}
          isBusy={toggle.isRunning}
        >
          {paused ? "Resume" : "Pause"}
        </AdminButton>
      </header>
      <dl>
        <Count label="delivered" value={delivered} />
        <Count label="pending" value={pending} />
        <Count label="filtered" value={filtered} />
        <Count
          label="dead letters"
          value={dead_lettered}
          tone="warn"
          href={streamUrl(spec.stream, "dead-letters", { sink: name })}
        />
        {quarantined + released > 0 && (
          <Count
            label="quarantined"
            value={quarantined}
            tone="warn"
            href={streamUrl(spec.stream, "quarantine")}
          />
        )}
        <Count label="lost" value={lost} tone="bad" />
      </dl>
      <Afterwards counts={counts} />
      {error && !paused && <Notice tone="bad">{error}</Notice>}
      {accounted !== audit.accepted && (
        <Notice tone="bad">
          The books do not balance: this sink accounts for {count(accounted)} of {count(audit.accepted)}{" "}
          events.
        </Notice>
      )}
      <FailureNotice failure={toggle.failure} />
    </div>
  );
}

/** What has been done since with events that the ledger has counted. */
function Afterwards({ counts }: { counts: SinkAudit }): VNode | null {
  const facts = [
    [counts.released, "released from quarantine"],
    [counts.quarantine_discarded, "discarded from quarantine"],
    [counts.discarded, "dead letters discarded"],
    [counts.erased, "erased"],
    [counts.expired, "expired"],
  ] as const;
  const told = facts.flatMap(([events, words]) => (events ? `${count(events)} ${words}` : []));
  return told.length > 0 ? <small class="muted">{told.join(" · ")}</small> : null;
}

function Count({
  label,
  value,
  tone,
  href,
}: {
  label: string;
  value: number;
  tone?: Tone;
  href?: string;
}): VNode {
  return (
    <div>
      <dt>{href && value > 0 ? <a href={href}>{label}</a> : label}</dt>
      <dd>
        <Trouble value={value} tone={tone} />
      </dd>
    </div>
  );
}
