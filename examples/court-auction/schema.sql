CREATE EXTENSION IF NOT EXISTS pg_intake;

CREATE TABLE courts (code text PRIMARY KEY);
INSERT INTO courts VALUES ('B000210');

-- Only today and later can be asked for.
CREATE VIEW court_searches AS SELECT code, current_date AS first_day, current_date + 14 AS last_day FROM courts;

CREATE TABLE lots (
    court text,
    case_no text,
    lot_no integer,
    item_no integer,
    sale_date date,
    appraisal bigint,
    minimum_price bigint,
    -- As an existing site would have it. intake.widen_status_check adds the labels of hidden cases.
    status text NOT NULL DEFAULT '진행' CONSTRAINT lots_status_check CHECK (status IN ('진행', '유찰', '매각')),
    PRIMARY KEY (court, case_no, lot_no, item_no)
);

CREATE TABLE notices (
    dspsl_real_id text PRIMARY KEY,
    cort_ofc_cd text,
    jdbn_cd text,
    bid_dvs_cd text,
    dspsl_dxdy_ymd date,
    cor_cnt integer,
    can_cnt integer
);

-- A notice's own counts say nothing about any one case. They only show when to read it again.
CREATE VIEW changed_notices AS SELECT *, concat(cor_cnt, '/', can_cnt) AS edition FROM notices WHERE cor_cnt + can_cnt > 0;

CREATE TABLE notice_corrections (
    notice text,
    position integer,
    cs_no text,
    dspsl_seq text,
    crrct_ctt text,
    crrct_pbanc_ymd date,
    PRIMARY KEY (notice, position)
);

-- These records have no id and repeat exactly, so their position is their key.
CREATE TABLE service_records (court text, case_no text, position integer, record jsonb, PRIMARY KEY (court, case_no, position));
CREATE TABLE filed_documents (LIKE service_records INCLUDING ALL);
