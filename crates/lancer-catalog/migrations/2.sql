-- The last time that a server was sure of, and the time by which it deletes. It has one row.
CREATE TABLE clock (
    one        BIGINT PRIMARY KEY,
    settled_ms BIGINT NOT NULL,
    proved_ms  BIGINT NOT NULL
);

-- The BLAKE3 hash of a file, and the digest of its events' identities. Files of version 1 have neither.
ALTER TABLE files ADD COLUMN hash TEXT;
ALTER TABLE files ADD COLUMN digest BIGINT;

-- The counts `digest` and `digested` by hour, once their minutes are too old to keep.
CREATE TABLE digests (
    stream  BIGINT NOT NULL REFERENCES streams ON DELETE CASCADE,
    reader  TEXT   NOT NULL,
    hour_ms BIGINT NOT NULL,
    name    TEXT   NOT NULL,
    value   BIGINT NOT NULL,
    PRIMARY KEY (stream, reader, hour_ms, name)
);

-- Whether a channel has taken note of what its sink held before it began.
ALTER TABLE checkpoints ADD COLUMN has_adopted BIGINT NOT NULL DEFAULT 0;

-- Dead letters are stored once, under a hash, and `sinks` rows of `dead_letters` refer to them.
CREATE TABLE letters (
    stream BIGINT NOT NULL REFERENCES streams ON DELETE CASCADE,
    id     TEXT   NOT NULL,
    sinks  BIGINT NOT NULL,
    body   BLOB   NOT NULL,
    PRIMARY KEY (stream, id)
);
ALTER TABLE dead_letters ADD COLUMN id TEXT;
UPDATE dead_letters SET id = sink || '/' || part || '/' || record_offset || '/' || first_seq;
INSERT INTO letters SELECT stream, id, 1, letters FROM dead_letters;

-- Summed over a stream, the room that its dead letters take.
ALTER TABLE checkpoints ADD COLUMN letter_bytes BIGINT NOT NULL DEFAULT 0;
UPDATE checkpoints SET letter_bytes = (
    SELECT COALESCE(SUM(length(letters) + 300), 0) FROM dead_letters
    WHERE dead_letters.stream = checkpoints.stream AND sink = reader AND dead_letters.part = checkpoints.part
);
ALTER TABLE dead_letters DROP COLUMN letters;

-- Results of many groups are here, by column and compressed, and then `body` is empty.
ALTER TABLE results ADD COLUMN packed BLOB;

-- A batch that was lately read from a source's partition, by which its log is known again.
CREATE TABLE traces (
    stream       BIGINT NOT NULL REFERENCES streams ON DELETE CASCADE,
    part         BIGINT NOT NULL,
    topic_id     TEXT   NOT NULL,
    leader_epoch BIGINT NOT NULL,
    batch_offset BIGINT NOT NULL,
    time_ms      BIGINT NOT NULL,
    PRIMARY KEY (stream, part)
);

-- How many of the events that an agent's spool has reported as lost are in the ledger. It outlives the stream.
CREATE TABLE agent_losses (
    stream TEXT   NOT NULL,
    spool  TEXT   NOT NULL,
    events BIGINT NOT NULL,
    PRIMARY KEY (stream, spool)
);
