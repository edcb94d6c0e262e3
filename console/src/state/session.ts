import { createContext } from "preact";
import { useContext } from "preact/hooks";
import { addablePatterns, has, may } from "../api/permits";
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

export const useIsAdmin = (): boolean => has(useSession().caller, "admin");

export const useMayEdit = (stream: string): boolean => may(useSession().caller, "edit", stream);

export const useMayAddStreams = (): boolean => addablePatterns(useSession().caller).length > 0;
