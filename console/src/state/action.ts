import { useState } from "preact/hooks";
import { Failure } from "../api/failure";

export interface Action<T, Arguments extends unknown[]> {
  run: (...args: Arguments) => void;
  isRunning: boolean;
  result?: T;
  failure?: Failure;
}

/** Something that a person sets off, one run at a time, and what came of the last run. */
export function useAction<T, Arguments extends unknown[] = []>(
  act: (...args: Arguments) => Promise<T>,
): Action<T, Arguments> {
  const [state, setState] = useState<Omit<Action<T, Arguments>, "run">>({ isRunning: false });
  function run(...args: Arguments): void {
    if (state.isRunning) return;
    setState({ isRunning: true });
    act(...args).then(
      (result) => setState({ isRunning: false, result }),
      (cause) => setState({ isRunning: false, failure: Failure.from(cause) }),
    );
  }
  return { ...state, run };
}
