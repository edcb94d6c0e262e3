-- Gives every stream 14 days of results and counts, in the order that they would have come.
-- `made` has the rules, and `clock` the minutes.
UPDATE streams SET body = json_set(body, '$.created_ms', (SELECT MIN(ms) FROM clock) - 86400000 * 30);

CREATE TEMP TABLE due AS SELECT ms, id AS stream, busy FROM clock CROSS JOIN (SELECT stream AS id, MAX(busy) AS busy FROM made GROUP BY stream)
WHERE busy OR ms % 3600000 = 0 OR ms > (SELECT MAX(ms) FROM clock) - 3600000;

INSERT INTO results (stream, closed_ms, end_ms, version, severity, rule, body)
SELECT due.stream, ms, ms, version, iif((ms / 60000 + version) % 97 = 0, 4, 1), rule,
    replace(replace(replace(made.body, '1970-01-01T00:00:00Z', strftime('%Y-%m-%dT%H:%M:%SZ', ms / 1000 - 60, 'unixepoch')),
        '0.125', abs(random()) % 1000 / 100.0), 'no_data', iif((ms / 60000 + version) % 97 = 0, 'fail', 'pass'))
FROM due CROSS JOIN made ON made.stream = due.stream;

INSERT INTO counts
SELECT stream, ms, column1, 0, column2, column3 + abs(random()) % 1000
FROM due CROSS JOIN (VALUES ('_ledger', 'accepted', 60000), ('_ledger', 'bytes', 19000000), ('warehouse', 'delivered', 60000));

INSERT INTO delays SELECT stream, ms, 'warehouse', 0, 60000, 9.3e8, 9e8 FROM due;

INSERT OR REPLACE INTO daily_verdicts
SELECT stream, date((end_ms - 1) / 1000, 'unixepoch') AS day, version, severity, COUNT(*), MAX(end_ms), rule
FROM results GROUP BY stream, version, day, severity;

INSERT OR REPLACE INTO daily_counts
SELECT stream, date(minute_ms / 1000, 'unixepoch') AS day, reader, part, name, SUM(value)
FROM counts WHERE minute_ms > 0 AND reader = '_ledger' GROUP BY stream, day, reader, part, name;
