CREATE EXTENSION IF NOT EXISTS pg_intake;

CREATE TABLE issues (
    id bigint PRIMARY KEY,
    number integer,
    title text,
    state text,
    author text,
    labels jsonb,
    comments integer,
    created_at timestamptz,
    updated_at timestamptz,
    closed_at timestamptz
);
