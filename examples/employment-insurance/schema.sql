CREATE EXTENSION IF NOT EXISTS pg_intake;

CREATE TABLE insured_workplaces (
    saeopja_drno text,
    saeopjang_nm text,
    seongrip_dt date,
    sangsi_inwon_cnt integer,
    addr text,
    PRIMARY KEY (saeopja_drno, saeopjang_nm)
);
