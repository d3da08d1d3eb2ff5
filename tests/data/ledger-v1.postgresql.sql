-- A ledger of schema version 1 on PostgreSQL. Never edit: later releases must open it.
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
INSERT INTO sse_machine_runs VALUES ('sample', 2, 1);
INSERT INTO sse_machine_runs VALUES ('', 1, 0);
INSERT INTO sse_machine_calls VALUES (DEFAULT, 'sample', 1, '2026-12-25T18:08:50.897624+00:00', 'a7ffb1fbf99f4efe91da9947d63e335f4584ccde539116cd8282c448af3fbacb', 'released', NULL, 'route_contract_eof', NULL, 12, 5, 17, NULL, NULL, '{"read_outcome":"clean_eof","http_status":200,"tail_event_kind":"json_frame","tail_event_count":14,"finish_class":"tool_calls","finish_count":1,"fragments_after_finish":false,"multiple_choices":false,"usage_present":true,"tool_call_count":2,"completion_basis":"route_contract_eof","contract_check":null,"body_boundary":{"protocol_class":"http2","framing_class":"http2_stream","declared_length_known":false,"bytes_read":3021,"bytes_saturated":false,"eof_seen":true,"length_relation":"unknown","uncompressed":false}}');
INSERT INTO sse_machine_calls VALUES (DEFAULT, 'sample', 2, '2026-12-25T18:08:50.957936+00:00', 'a7ffb1fbf99f4efe91da9947d63e335f4584ccde539116cd8282c448af3fbacb', 'rejected', 'missing_end_marker', NULL, 'C1', 12, 5, 17, NULL, NULL, '{"read_outcome":"clean_eof","http_status":200,"tail_event_kind":"json_frame","tail_event_count":14,"finish_class":"tool_calls","finish_count":1,"fragments_after_finish":false,"multiple_choices":false,"usage_present":true,"tool_call_count":2,"completion_basis":null,"contract_check":"C1","body_boundary":{"protocol_class":"http2","framing_class":"http2_stream","declared_length_known":false,"bytes_read":3021,"bytes_saturated":false,"eof_seen":true,"length_relation":"unknown","uncompressed":false}}');
INSERT INTO sse_machine_calls VALUES (DEFAULT, '', 1, '2026-12-25T18:08:50.983532+00:00', 'a3dbe92d3b80aff6a721e762944643eef85849d42f8b05ea269090ef6ca257a7', 'unfinished', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
