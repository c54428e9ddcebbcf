CREATE EXTENSION IF NOT EXISTS pg_intake;

CREATE TABLE workplaces (
    seq bigint PRIMARY KEY,
    data_crt_ym text,
    wkpl_nm text,
    bzowr_rgst_no text
);

CREATE TABLE workplace_details (
    seq bigint PRIMARY KEY REFERENCES workplaces,
    jnngp_cnt integer,
    crrmm_ntc_amt bigint
);
