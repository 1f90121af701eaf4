-- How far each visitor got within an hour of seeing the poster.
SELECT depth, count(*) AS visitors
FROM (SELECT window_funnel(INTERVAL '1 hour', 'default', event_time,
                           event_name = 'saw the poster', event_name = 'chose to register',
                           event_name = 'asked for a code', event_name = 'submitted') AS depth
      FROM 'events/' GROUP BY uuid)
GROUP BY depth ORDER BY depth;
