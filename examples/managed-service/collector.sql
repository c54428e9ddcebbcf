-- In a small PostgreSQL of your own, with wal_level = logical and a limit in max_slot_wal_keep_size.
CREATE EXTENSION IF NOT EXISTS pg_intake;
\ir tables.sql
-- Only these tables cross. The extension's own stay here.
CREATE PUBLICATION collected FOR TABLE items;
