-- A tour of the functions over a made-up shop's log. From the repository's root:
--   cargo run -- -f examples/tour.sql
CREATE VIEW events AS SELECT * FROM 'examples/events.csv';

-- How far did each user get within an hour of viewing an item?
SELECT depth, count(*) AS users
FROM (SELECT window_funnel(INTERVAL '1 hour', 'default', ts,
                           event = 'view', event = 'cart', event = 'buy') AS depth
      FROM events GROUP BY user_id)
GROUP BY depth ORDER BY depth;

-- Of the first week's users, how many came back in the second and the third?
SELECT sum(r[1]) AS week_1, sum(r[2]) AS week_2, sum(r[3]) AS week_3
FROM (SELECT retention(week = '2024-05-06', week = '2024-05-13', week = '2024-05-20') AS r
      FROM (SELECT user_id, CAST(date_trunc('week', ts) AS DATE) AS week FROM events)
      GROUP BY user_id);

-- Who hesitated for more than an hour between the cart and the purchase?
SELECT user_id FROM events GROUP BY user_id
HAVING sequence_match('(?1)(?t>3600)(?t<86400)(?2)', ts, event = 'cart', event = 'buy')
ORDER BY user_id;

-- Who went from a view to the cart most often?
SELECT user_id, sequence_count('(?1)(?2)', ts, event = 'view', event = 'cart') AS times
FROM events GROUP BY user_id ORDER BY times DESC, user_id LIMIT 3;

-- How many users came both from an ad and from an email?
SELECT intersect_count(to_bitmap(user_id), channel, 'ad', 'email') AS users FROM events;

-- When did repeat buyers buy, and how many days apart?
SELECT user_id, event_sequence(ts) AS bought, event_interval(ts, 'day') AS days_apart
FROM events WHERE event = 'buy' GROUP BY user_id HAVING count(*) > 1 ORDER BY user_id;
