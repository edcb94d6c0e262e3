import type { VNode } from "preact";
import { isRefused } from "../api/http";
import { routes } from "../api/routes";
import { keepToken } from "../api/token";
import { discardSearch } from "../pages/explore/view";
import { discardSql } from "../pages/sql/SqlPage";
import { discardDrafts, hasDrafts } from "../state/drafts";
import { ONCE, useLive } from "../state/live";
import { usePath } from "../state/location";
import { useIsAdmin, useSession } from "../state/session";
import { useStore } from "../state/store";
import { chooseTheme, theme, THEMES } from "../state/theme";
import { Button } from "../ui/Button";
import { Choice } from "../ui/Controls";
import { Icon } from "../ui/Icon";

const SECTIONS = [
  { name: "streams", title: "Streams", href: "/" },
  { name: "explore", title: "Explore", href: "/explore" },
  { name: "alerts", title: "Alerts", href: "/alerts" },
  { name: "sql", title: "SQL", href: "/sql" },
  { name: "reports", title: "Reports", href: "/reports" },
  { name: "cluster", title: "Cluster", href: "/cluster" },
] as const;

export function Sidebar(): VNode {
  const [section = "streams"] = usePath();
  const current = section === "new" ? "streams" : section;
  const firing = useSession().alerts.data?.filter(({ state }) => state === "firing").length ?? 0;
  const server = useLive(routes.server(), ONCE).data;
  return (
    <header class="sidebar">
      <a class="brand" href="/">
        <img src="/assets/icon.svg" alt="" width={24} height={24} />
        Lancer
      </a>
      <nav aria-label="Sections">
        {SECTIONS.map(({ name, title, href }) => (
          <a key={name} href={href} aria-current={name === current ? "page" : undefined}>
            <Icon name={name} />
            {title}
            {name === "alerts" && firing > 0 && (
              <span class="pill bad">
                {firing}
                <span class="unseen"> firing</span>
              </span>
            )}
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

function Account(): VNode | null {
  const { name } = useSession().caller;
  const isAdmin = useIsAdmin();
  if (name === null) return null;
  return (
    <div class="account">
      <div>
        <strong>{name}</strong>
        <small class="muted">{isAdmin ? "Admin" : "Read-only"}</small>
      </div>
      <Button kind="small" icon="leave" onClick={signOut}>
        <span class="unseen">Sign out</span>
      </Button>
    </div>
  );
}

function signOut(): void {
  if (hasDrafts() && !confirm("Sign out, and discard the edits that you have not applied?")) return;
  discardDrafts();
  discardSql();
  discardSearch();
  keepToken(null);
  isRefused.set(true);
}
