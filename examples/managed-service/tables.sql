CREATE TABLE items (id bigint PRIMARY KEY, v text);
