import { createContext } from "preact";
import { useContext } from "preact/hooks";

/** Whether what is shown is an old answer, which could not be refreshed. */
export const StaleContext = createContext(false);

export const useIsStale = (): boolean => useContext(StaleContext);
