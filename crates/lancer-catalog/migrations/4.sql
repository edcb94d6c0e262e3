-- The YAML as its author wrote it, with its comments and without its secrets.
ALTER TABLE revisions ADD COLUMN source TEXT;

-- What reports need of a stream that has been deleted. The two tables below have its rows of `daily_counts` and `daily_verdicts`.
CREATE TABLE deleted_streams (
    id        BIGINT PRIMARY KEY,
    name      TEXT   NOT NULL,
    owner     TEXT,
    first_day TEXT   NOT NULL,
    last_day  TEXT   NOT NULL
);

CREATE TABLE deleted_counts (
    stream BIGINT NOT NULL REFERENCES deleted_streams ON DELETE CASCADE,
    day    TEXT   NOT NULL,
    reader TEXT   NOT NULL,
    name   TEXT   NOT NULL,
    value  BIGINT NOT NULL
);
CREATE INDEX deleted_counts_by_day ON deleted_counts (stream, day);

CREATE TABLE deleted_verdicts (
    stream   BIGINT NOT NULL REFERENCES deleted_streams ON DELETE CASCADE,
    day      TEXT   NOT NULL,
    severity BIGINT NOT NULL,
    windows  BIGINT NOT NULL,
    rule     TEXT   NOT NULL
);
CREATE INDEX deleted_verdicts_by_day ON deleted_verdicts (stream, day);
