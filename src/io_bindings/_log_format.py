"""The two forms of a log line: text and JSON."""

import logging
lazy import json
lazy from datetime import UTC, datetime


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        attributes = getattr(record, "sse_machine", {})
        time = datetime.fromtimestamp(record.created, UTC)
        line = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname,
            # An attempt's full message would repeat some of its attributes.
            "message": getattr(record, "sse_machine_summary", None) or record.getMessage(),
            **attributes,
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def create_formatter(log_format: str) -> logging.Formatter:
    if log_format == "json":
        return _JsonFormatter()
    return logging.Formatter("%(asctime)s %(levelname)s %(message)s")
