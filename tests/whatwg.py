"""The standard's "interpreting an event stream", step by step and with no thought of speed."""


def iter_lines(stream):
    text = stream.decode("utf-8", "replace").removeprefix("\ufeff")
    line, previous = "", ""
    for character in text:
        if character == "\r" or (character == "\n" and previous != "\r"):
            yield line
            line = ""
        elif character != "\n":
            line += character
        previous = character


def interpret_stream(stream):
    """(type, data, last event id, reconnection time) of each event that is dispatched."""
    events, data, event_type, last_id, retry = [], "", "", "", None
    for line in iter_lines(stream):
        if line == "":
            if data != "":
                events.append((event_type or "message", data[:-1], last_id, retry))
            data, event_type = "", ""
            continue
        if line.startswith(":"):
            continue
        field, value = line.split(":", 1) if ":" in line else (line, "")
        if value.startswith(" "):
            value = value[1:]
        if field == "event":
            event_type = value
        elif field == "data":
            data += value + "\n"
        elif field == "id" and "\0" not in value:
            last_id = value
        elif field == "retry" and 0 < len(value) <= 100 and set(value) <= set("0123456789"):
            retry = int(value)
    return events
