-- Event times and the gaps between them, over Hive text, in DLA's SQL.
--   cargo run -- -f examples/dla.sql
-- For a bucket, change the two locations to oss://... or s3://...; see docs/storage.md.

CREATE DATABASE `shop` WITH DBPROPERTIES (catalog = 'oss', location = 'examples/') COMMENT 'a small shop';

CREATE EXTERNAL TABLE IF NOT EXISTS `shop`.`events` (
    `user_id` bigint,
    `event_time` bigint COMMENT 'epoch milliseconds',
    `event_name` varchar,
    `event_attr` varchar COMMENT 'JSON',
    `event_date` date
)
ROW FORMAT DELIMITED FIELDS TERMINATED BY '|'
STORED AS `TEXTFILE`
LOCATION 'examples/hive/'
TBLPROPERTIES ('auto.create.location' = 'false');

SELECT event_name, event_sequence(true, 3, event_time) AS latest
FROM `shop`.`events` GROUP BY 1 ORDER BY 1;

SELECT event_name, event_interval(false, 3, event_time, current_timezone(), 'minute') AS minutes
FROM `shop`.`events` GROUP BY 1 ORDER BY 1;

SELECT json_extract_scalar(event_attr, '$.channel') AS channel, count(*) AS events
FROM `shop`.`events` GROUP BY 1 ORDER BY 1;
