import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Alert, Caller } from "../api/types";
import type { Live } from "./live";

/** What every page shares once somebody is let in. */
export interface Session {
  caller: Caller;
  alerts: Live<Alert[]>;
}

export const SessionContext = createContext<Session | null>(null);

export function useSession(): Session {
  const session = useContext(SessionContext);
  if (!session) throw new Error("a page is shown outside the shell");
  return session;
}

export const useIsAdmin = (): boolean => useSession().caller.scopes.includes("admin");

/** A stream is made by an admin, or by its first event. */
export const useMayAddStreams = (): boolean => useSession().caller.scopes.some((scope) => scope !== "read");

export const mayRead = ({ scopes }: Caller): boolean => scopes.includes("read") || scopes.includes("admin");
