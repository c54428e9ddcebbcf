CREATE EXTENSION IF NOT EXISTS pg_intake;

CREATE TABLE schools (
    name text PRIMARY KEY,
    url text NOT NULL
);

CREATE TABLE boards (
    id text PRIMARY KEY,
    school text NOT NULL REFERENCES schools,
    -- The program that serves it: 'ntt' or 'cnts'.
    kind text NOT NULL,
    menu text,
    board text NOT NULL
);

CREATE TABLE posts (
    board_id text REFERENCES boards,
    post_id bigint,
    title text,
    posted_on date,
    visible boolean NOT NULL DEFAULT true,
    PRIMARY KEY (board_id, post_id)
);

CREATE VIEW ntt_boards AS SELECT b.*, s.url FROM boards b JOIN schools s ON s.name = b.school WHERE b.kind = 'ntt';
CREATE VIEW cnts_boards AS SELECT b.*, s.url FROM boards b JOIN schools s ON s.name = b.school WHERE b.kind = 'cnts';
