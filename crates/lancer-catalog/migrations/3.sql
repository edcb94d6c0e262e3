-- The version of the stream's schema that a file is known to agree with. It is not known of earlier files.
ALTER TABLE files ADD COLUMN schema_version BIGINT;

-- The version of the schema that all of a channel's files agree with, and how many erasures the channel has finished.
ALTER TABLE checkpoints ADD COLUMN schema_version BIGINT NOT NULL DEFAULT -1;
ALTER TABLE checkpoints ADD COLUMN erasures BIGINT NOT NULL DEFAULT 0;
-- Why it could not finish the next. It goes on delivering meanwhile.
ALTER TABLE checkpoints ADD COLUMN erasure_error TEXT;

-- The identities of erased events, for as long as a sink or the buffer may have them.
CREATE TABLE erasures (
    stream BIGINT NOT NULL REFERENCES streams ON DELETE CASCADE,
    number BIGINT NOT NULL,
    body   BLOB   NOT NULL,
    PRIMARY KEY (stream, number)
);

-- A query of the last hour looks at no older file.
CREATE INDEX files_by_time ON files (stream, sink, max_time_us);
