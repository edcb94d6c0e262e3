/** Why a request failed, in words for people. */
export class Failure extends Error {
  /** The answer's HTTP status, or 0 if there was none. */
  readonly status: number;

  constructor(message: string, status = 0) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may succeed later. */
  get mayPass(): boolean {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }

  static from(cause: unknown): Failure {
    if (cause instanceof Failure) return cause;
    return new Failure(cause instanceof Error ? cause.message : String(cause));
  }
}
