import type { VNode } from "preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { routes } from "../api/routes";
import type { Caller } from "../api/types";
import { AlertsPage } from "../pages/alerts/AlertsPage";
import { AuditLogPage } from "../pages/AuditLogPage";
import { ClusterPage } from "../pages/cluster/ClusterPage";
import { ExplorePage } from "../pages/explore/ExplorePage";
import { NewStreamPage } from "../pages/new/NewStreamPage";
import { OverviewPage } from "../pages/OverviewPage";
import { ReportsPage } from "../pages/ReportsPage";
import { SqlPage } from "../pages/sql/SqlPage";
import { StreamPage } from "../pages/stream/StreamPage";
import { useLive } from "../state/live";
import { usePath } from "../state/location";
import { SessionContext } from "../state/session";
import { Button } from "../ui/Button";
import { Page } from "../ui/Page";
import { Empty, NoSuchPage } from "../ui/States";
import { Sidebar } from "./Sidebar";

export function Shell({ caller }: { caller: Caller }): VNode {
  const alerts = useLive(routes.alerts());
  const path = usePath();
  const place = path.slice(0, 2).join("/");

  // A link that led here may be gone, and the focus with it.
  const main = useRef<HTMLElement>(null);
  const firstPlace = useRef<string | null>(place);
  useEffect(() => {
    if (place === firstPlace.current) return;
    firstPlace.current = null;
    if (!main.current?.contains(document.activeElement)) main.current?.focus({ preventScroll: true });
  }, [place]);

  return (
    <SessionContext.Provider value={{ caller, alerts }}>
      <a class="skip button" href="#main">
        Skip to the page
      </a>
      <Sidebar />
      <main ref={main} id="main" class="page" tabIndex={-1}>
        <CurrentPage key={path[0]} path={path} />
      </main>
    </SessionContext.Provider>
  );
}

function CurrentPage({ path: [section = "streams", name, tab] }: { path: string[] }): VNode {
  const [error] = useErrorBoundary((error) => console.error(error)) as [unknown, unknown];
  if (error) {
    return (
      <Empty title="The console could not show this page">
        <p>The server may have been upgraded since it was opened.</p>
        <Button onClick={() => location.reload()}>Reload</Button>
      </Empty>
    );
  }
  switch (section) {
    case "explore":
      return <ExplorePage />;
    case "alerts":
      return <AlertsPage tab={name} />;
    case "sql":
      return <SqlPage />;
    case "reports":
      return <ReportsPage />;
    case "cluster":
      return <ClusterPage />;
    case "audit-log":
      return <AuditLogPage />;
    case "new":
      return <NewStreamPage />;
    case "streams":
      return name ? <StreamPage key={name} stream={name} tab={tab} /> : <OverviewPage />;
    default:
      return (
        <Page title="Not found">
          <NoSuchPage />
        </Page>
      );
  }
}
