-- A day with 60 courts and 300 boards, on which a little of everything has gone wrong.

CREATE TABLE lots (court text, case_no text, lot_no int, due date, status text, PRIMARY KEY (court, case_no, lot_no));
INSERT INTO lots
SELECT 'B000' || 210 + court, '2026타경' || 1000 + no, lot, current_date + 10, '진행'
FROM generate_series(0, 59) court, generate_series(0, 39) no, generate_series(1, 2) lot;
CREATE TABLE notices (id int PRIMARY KEY);
SELECT intake.define_job('lots', 'lots', settings => '{"pause_max": 0}'), intake.define_job('notices', 'notices');
SELECT intake.track_cases('lots', '{court,case_no}', 'status', 'due',
    '{"active": "진행", "vanished": "소멸", "withdrawn": "취하", "postponed": "변경"}', '{"confirm_after": 0}');

SELECT intake.observe_case('lots', ARRAY['B000' || 210 + n % 6, '2026타경' || 1000 + n / 6], 'absent')
FROM generate_series(0, 48) n, generate_series(1, 2);
SELECT intake.apply_correction('lots', ARRAY[court, '2026타경1020'], text, current_date, case_row::jsonb) FROM (VALUES
    ('B000220', '경매 취하', NULL), ('B000221', '변경 후 추후지정', NULL), ('B000222', '취하', '{"lot_no": 2}'),
    ('B000223', '최저매각가격 변경', NULL), ('B000224', '유치권 신고 취하서 제출됨', NULL)) c(court, text, case_row);

CREATE TABLE posts (board text, post_id int, PRIMARY KEY (board, post_id));
CREATE VIEW boards AS
SELECT n, format('제%s초등학교', n / 3 + 1) AS school,
    format('제%s초등학교 %s', n / 3 + 1, ('{공지사항,가정통신문,after-school-programmes}'::text[])[n % 3 + 1]) AS board
FROM generate_series(0, 299) n;
INSERT INTO posts SELECT board, generate_series(1 + CASE WHEN n < 3 THEN 4 - n ELSE 0 END, 20) FROM boards;
SELECT intake.define_job('posts', 'posts', settings => '{"audit_scope": "board"}');

SELECT CASE WHEN n % 7 = 0 OR n > 297
    THEN intake.report('posts', board, 'timeout', 'the list did not load in 30 s', 'https://school.example/list?board=' || n)
    ELSE intake.report('posts', board) END
FROM boards WHERE n <> 294;
SELECT intake.record_audit('posts', board, (SELECT json_agg(json_build_object('post_id', id))::text FROM generate_series(1, 20) id))
FROM boards WHERE n <= 290;
SELECT intake.record_audit_failure('posts', board,
    'https://school.example/a/rather/long/path/with/no/space/in/it/selectNttList.do answered a page that lacks reply.envelope',
    'https://school.example/list?board=' || n)
FROM boards WHERE n BETWEEN 291 AND 294;

SELECT intake.record_ping(id, 'direct', 'ok'),
    intake.record_ping(id, 'proxy', CASE WHEN n = 0 THEN 'problem' WHEN n < 9 THEN 'timeout' ELSE 'ok' END,
        CASE WHEN n = 0 THEN 'HTTP 403' WHEN n < 9 THEN 'no answer in 30 s' END)
FROM (SELECT * FROM boards WHERE n % 3 = 0 OFFSET 0) schools, intake.start_check(school, '{direct,proxy}') id;
