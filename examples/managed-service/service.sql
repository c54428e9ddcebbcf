-- In the managed service, which needs no extension: psql -v collector='host=… dbname=… user=… password=…' -f service.sql
\ir tables.sql
CREATE SUBSCRIPTION collected CONNECTION :'collector' PUBLICATION collected;
