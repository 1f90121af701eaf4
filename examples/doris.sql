-- Retention, paths and a funnel, in Doris's SQL.
--   cargo run -- -f examples/doris.sql

CREATE TABLE actions (uid INT, at DATETIME, act VARCHAR(16))
UNIQUE KEY (uid, at, act)
DISTRIBUTED BY HASH (uid) BUCKETS 4
PROPERTIES ("replication_num" = "1");

INSERT INTO actions SELECT user_id, ts, event FROM 'examples/events.csv';

-- Next-day retention, from bitmaps and from retention().
SELECT intersect_count(to_bitmap(uid), to_date(at), '2024-05-07', '2024-05-08')
     / intersect_count(to_bitmap(uid), to_date(at), '2024-05-07') AS rate
FROM actions;

SELECT sum(r[2]) / sum(r[1]) AS rate
FROM (SELECT retention(to_date(at) = '2024-05-07', to_date(at) = days_add(DATE '2024-05-07', 1)) AS r
      FROM actions GROUP BY uid) AS users;

-- Who went from a search to an item within five minutes, more than once?
SELECT uid, sequence_count('(?1)(?t<=300)(?2)', at, act = 'search', act = 'view') AS times
FROM actions GROUP BY uid HAVING times > 1 ORDER BY uid;

-- Users at each step of a funnel.
SELECT step, count(*) AS users
FROM (SELECT window_funnel(3600, 'default', at, act = 'view', act = 'cart', act = 'buy') AS depth
      FROM actions GROUP BY uid) AS depths
LATERAL VIEW explode(array_slice(split_by_string('view cart buy', ' '), 1, depth)) steps AS step
GROUP BY step ORDER BY users DESC;
