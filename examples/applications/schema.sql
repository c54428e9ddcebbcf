CREATE EXTENSION IF NOT EXISTS pg_intake;
CREATE TABLE items (id bigint PRIMARY KEY, name text);
SELECT intake.define_job('items', 'items');
