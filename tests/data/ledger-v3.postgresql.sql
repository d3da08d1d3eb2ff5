-- A ledger of schema version 3 on PostgreSQL. Never edit: later releases must open it.
CREATE TABLE sse_machine_schema (version INTEGER NOT NULL);
INSERT INTO sse_machine_schema VALUES (1);
CREATE TABLE sse_machine_runs (
    run_id TEXT PRIMARY KEY, last_call BIGINT NOT NULL, stopped INTEGER NOT NULL);
CREATE TABLE sse_machine_calls (
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run_id TEXT NOT NULL, call_number BIGINT NOT NULL,
    started_at TEXT NOT NULL, route TEXT NOT NULL, state TEXT NOT NULL, failure TEXT,
    completion_basis TEXT, contract_check TEXT, input_tokens BIGINT, output_tokens BIGINT,
    total_tokens BIGINT, cached_tokens BIGINT, reasoning_tokens BIGINT, observation TEXT,
    UNIQUE (run_id, call_number));
CREATE INDEX sse_machine_report ON sse_machine_calls (
    route, substr(started_at, 1, 10), state, failure, completion_basis, contract_check,
    input_tokens, output_tokens, started_at);
ALTER TABLE sse_machine_calls ADD COLUMN retry_of BIGINT;
CREATE INDEX sse_machine_retries ON sse_machine_calls (route, started_at, state, failure)
    WHERE retry_of IS NOT NULL;
UPDATE sse_machine_schema SET version = 2;
ALTER TABLE sse_machine_calls ADD COLUMN model TEXT;
ALTER TABLE sse_machine_calls ADD COLUMN upstream TEXT;
ALTER TABLE sse_machine_calls ADD COLUMN observed INTEGER;
DROP INDEX sse_machine_report;
CREATE INDEX sse_machine_report ON sse_machine_calls (
    route, upstream, model, substr(started_at, 1, 10), state, failure, completion_basis,
    contract_check, input_tokens, output_tokens, started_at);
UPDATE sse_machine_schema SET version = 3;
INSERT INTO sse_machine_runs VALUES ('sample', 4, 1);
INSERT INTO sse_machine_runs VALUES ('', 1, 0);
INSERT INTO sse_machine_calls VALUES (DEFAULT, 'sample', 1, '2026-12-30T06:51:34.325373+00:00', 'd89bd5dfdca4f05edf3182ccf015ef4e661dde10200b2bd1c192c8501b85515b', 'rejected', 'missing_end_marker', NULL, NULL, 12, 5, 17, NULL, NULL, '{"read_outcome":"clean_eof","http_status":200,"tail_event_kind":"json_frame","tail_event_count":14,"finish_class":"tool_calls","finish_count":1,"fragments_after_finish":false,"multiple_choices":false,"usage_present":true,"tool_call_count":2,"completion_basis":null,"contract_check":null,"body_boundary":{"protocol_class":"http1","framing_class":"chunked","declared_length_known":false,"bytes_read":3021,"bytes_saturated":false,"eof_seen":true,"length_relation":"unknown","uncompressed":false}}', NULL, 'm', 'main', 0);
INSERT INTO sse_machine_calls VALUES (DEFAULT, 'sample', 2, '2026-12-30T06:51:34.951605+00:00', 'd89bd5dfdca4f05edf3182ccf015ef4e661dde10200b2bd1c192c8501b85515b', 'released', NULL, 'done_marker', NULL, 12, 5, 17, NULL, NULL, '{"read_outcome":"done_marker","http_status":200,"tail_event_kind":"done_literal","tail_event_count":15,"finish_class":"tool_calls","finish_count":1,"fragments_after_finish":false,"multiple_choices":false,"usage_present":true,"tool_call_count":2,"completion_basis":"done_marker","contract_check":null,"body_boundary":{"protocol_class":"http1","framing_class":"chunked","declared_length_known":false,"bytes_read":3035,"bytes_saturated":false,"eof_seen":false,"length_relation":"unknown","uncompressed":false}}', 1, 'm', 'main', 0);
INSERT INTO sse_machine_calls VALUES (DEFAULT, 'sample', 3, '2026-12-30T06:51:34.960734+00:00', 'd89bd5dfdca4f05edf3182ccf015ef4e661dde10200b2bd1c192c8501b85515b', 'rejected', 'missing_end_marker', NULL, NULL, 12, 5, 17, NULL, NULL, '{"read_outcome":"clean_eof","http_status":200,"tail_event_kind":"json_frame","tail_event_count":14,"finish_class":"tool_calls","finish_count":1,"fragments_after_finish":false,"multiple_choices":false,"usage_present":true,"tool_call_count":2,"completion_basis":null,"contract_check":null,"body_boundary":{"protocol_class":"http1","framing_class":"chunked","declared_length_known":false,"bytes_read":3021,"bytes_saturated":false,"eof_seen":true,"length_relation":"unknown","uncompressed":false}}', NULL, 'm', 'trial', 1);
INSERT INTO sse_machine_calls VALUES (DEFAULT, 'sample', 4, '2026-12-30T06:51:34.966823+00:00', 'd89bd5dfdca4f05edf3182ccf015ef4e661dde10200b2bd1c192c8501b85515b', 'rejected', 'missing_end_marker', NULL, NULL, 12, 5, 17, NULL, NULL, '{"read_outcome":"clean_eof","http_status":200,"tail_event_kind":"json_frame","tail_event_count":14,"finish_class":"tool_calls","finish_count":1,"fragments_after_finish":false,"multiple_choices":false,"usage_present":true,"tool_call_count":2,"completion_basis":null,"contract_check":null,"body_boundary":{"protocol_class":"http1","framing_class":"chunked","declared_length_known":false,"bytes_read":3021,"bytes_saturated":false,"eof_seen":true,"length_relation":"unknown","uncompressed":false}}', NULL, 'm', 'plain', 0);
INSERT INTO sse_machine_calls VALUES (DEFAULT, '', 1, '2026-12-30T06:51:34.971650+00:00', 'd89bd5dfdca4f05edf3182ccf015ef4e661dde10200b2bd1c192c8501b85515b', 'unfinished', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 'm', NULL, 0);
