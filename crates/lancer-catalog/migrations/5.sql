-- The keys that each template gives, with their secrets.
CREATE TABLE templates (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL
);
INSERT INTO versions VALUES ('templates', 0);

-- Who changed what. It names streams, and does not refer to them, so that it outlives them.
CREATE TABLE audit_log (
    at_ms   BIGINT NOT NULL,
    request BIGINT NOT NULL,
    line    BIGINT NOT NULL,
    author  TEXT,
    action  TEXT   NOT NULL,
    stream  TEXT,
    detail  TEXT   NOT NULL,
    outcome TEXT   NOT NULL,
    PRIMARY KEY (at_ms, request, line)
);
