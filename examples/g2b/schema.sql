CREATE EXTENSION IF NOT EXISTS pg_intake;

CREATE TABLE awards (
    bid_ntce_no text,
    bid_ntce_ord text,
    bid_clsfc_no text,
    rbid_no text,
    bid_ntce_nm text,
    prtcpt_cnum integer,
    bidwinnr_nm text,
    bidwinnr_bizno text,
    amount bigint,
    sucsfbid_rate numeric,
    rl_openg_dt timestamptz,
    dminstt_nm text,
    rgst_dt timestamptz,
    fnl_sucsf_date date,
    PRIMARY KEY (bid_ntce_no, bid_ntce_ord, bid_clsfc_no, rbid_no)
);

CREATE TABLE contracts (
    unty_cntrct_no text PRIMARY KEY,
    cntrct_nm text,
    cntrct_cncls_date date,
    tot_cntrct_amt bigint,
    rgst_dt timestamptz,
    chg_dt timestamptz
);

CREATE MATERIALIZED VIEW monthly_totals AS
SELECT 'awards' AS kind, date_trunc('month', fnl_sucsf_date::timestamp)::date AS month, count(*), sum(amount) FROM awards GROUP BY 2
UNION ALL
SELECT 'contracts', date_trunc('month', cntrct_cncls_date::timestamp)::date, count(*), sum(tot_cntrct_amt) FROM contracts GROUP BY 2;
CREATE UNIQUE INDEX ON monthly_totals (kind, month);
