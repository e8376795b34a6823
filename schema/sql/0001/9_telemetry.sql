-- For the metrics of its size and lag.
GRANT SELECT ON outbox TO :"writer";
