import type { VNode } from "preact";
import { has } from "../api/permits";
import { routes } from "../api/routes";
import { ONCE, useLive } from "../state/live";
import { usePath } from "../state/location";
import { useSession } from "../state/session";
import { useStore } from "../state/store";
import { chooseTheme, theme, THEMES } from "../state/theme";
import { Button } from "../ui/Button";
import { Choice } from "../ui/Controls";
import { Icon } from "../ui/Icon";
import { signOut } from "./leaving";

const SECTIONS = [
  { name: "streams", title: "Streams", href: "/" },
  { name: "explore", title: "Explore", href: "/explore" },
  { name: "alerts", title: "Alerts", href: "/alerts" },
  { name: "sql", title: "SQL", href: "/sql" },
  { name: "reports", title: "Reports", href: "/reports" },
  { name: "cluster", title: "Cluster", href: "/cluster" },
  { name: "audit-log", title: "Audit log", href: "/audit-log" },
] as const;

export function Sidebar(): VNode {
  const [section = "streams"] = usePath();
  const current = section === "new" ? "streams" : section;
  const server = useLive(routes.server(), ONCE).data;
  const { caller } = useSession();
  const sections = SECTIONS.filter(({ name }) => name !== "audit-log" || has(caller, "edit"));
  return (
    <header class="sidebar">
      <a class="brand" href="/">
        <img src="/assets/icon.svg" alt="" width={24} height={24} />
        Lancer
      </a>
      <nav aria-label="Sections">
        {sections.map(({ name, title, href }) => (
          <a key={name} href={href} aria-current={name === current ? "page" : undefined}>
            <Icon name={name} />
            {title}
            {name === "alerts" && <FiringCount />}
          </a>
        ))}
      </nav>
      <footer>
        <Account />
        <Choice
          label="Theme"
          options={THEMES}
          value={useStore(theme)}
          onChange={chooseTheme}
          show={(name) => (
            <>
              <Icon name={name} />
              <span class="unseen">{name}</span>
            </>
          )}
        />
        <small class="faint">
          {server && `${server.version} · `}
          <a href="/assets/licenses.txt">Licences</a>
        </small>
      </footer>
    </header>
  );
}

function FiringCount(): VNode | null {
  const { data, failure } = useSession().alerts;
  if (failure) {
    return (
      <span class="pill quiet" title="It is not known whether any is firing">
        ?
      </span>
    );
  }
  const firing = data?.filter(({ state }) => state === "firing").length;
  return firing ? (
    <span class="pill bad">
      {firing}
      <span class="unseen"> firing</span>
    </span>
  ) : null;
}

function Account(): VNode | null {
  const { caller } = useSession();
  if (caller.name === null) return null;
  const role = has(caller, "admin") ? "Admin" : has(caller, "edit") ? "Editor" : "Read-only";
  return (
    <div class="account">
      <div>
        <strong title={caller.name}>{caller.name}</strong>
        <small class="muted">{role}</small>
      </div>
      <Button icon="leave" onClick={signOut}>
        <span class="unseen">Sign out</span>
      </Button>
    </div>
  );
}
