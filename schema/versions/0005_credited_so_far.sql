ALTER TABLE funding_pages ADD COLUMN credited_so_far bigint NOT NULL DEFAULT 0;
