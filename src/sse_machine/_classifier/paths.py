"""Known paths that belong to no dialect, and so are not validated.

`install` sees all of a process's traffic, so a path that leads to a refusal must be one that no
other kind of service has.
"""

import re
from typing import NamedTuple

# Drivers pass this as the method of a request that opens a WebSocket.
UPGRADE = "UPGRADE"

# These take tools beside a conversation, or stream their response, and return no tool call.
_NON_MODEL_PATHS = re.compile(
    r"(?:/batches|/batch/jobs|/batchPredictionJobs|:batchGenerateContent"
    r"|/count[-_]tokens|/token_counter|/tokenize|/apply-template"
    r"|/transcriptions?|/translations?|/transcription_sessions)$"
)
# An agent is created or updated with a list of tools, and no model is called.
_STORES_TOOLS = re.compile(r"/(?:agents|assistants)(?:/[^/]+)?$")
_MODEL_RPC = re.compile(
    r"/xai_api\.Chat/(?:GetCompletion(?:Chunk)?|(?:Start|Get)DeferredCompletion)"
    r"|/google\.[\w.]+/(?:Stream|Bidi)?GenerateContent"
)


class ModelPath(NamedTuple):
    """A request whose response can contain tool calls. The first matching row applies."""

    methods: tuple[str, ...]
    path: str  # a pattern for its end
    hides_tools: bool  # the provider keeps them, or they come later over a socket
    query: str = ""  # a pattern, where non-model endpoints have the same path
    body_key: str = ""  # a key of the body, likewise

    def matches(self, method: str, path: str, query: str) -> bool:
        is_ours = method in self.methods and re.search(f"(?:{self.path})$", path)
        return bool(is_ours and re.search(self.query, query))


_GET, _POST, _EITHER, _SOCKET = ("GET",), ("POST",), ("GET", "POST"), (UPGRADE,)
_ID = "/[^/]+"
_RUNS = f"(?:(?:/v1|/openai)/threads(?:{_ID})?|/threads/thread_[^/]+)/runs"  # not LangGraph's
_MODEL_PATHS = (
    # WebSockets to a model.
    ModelPath(_SOCKET, f"/responses|/live/sessions(?:{_ID}/\\w+)?|/interactions/live", True),
    ModelPath(_SOCKET, "(?:/v1|/openai)/realtime", True),
    ModelPath(_SOCKET, "/realtime", True, query=r"\b(?:model|deployment)="),
    # Hosted voice agents that call a client's tools: ElevenLabs', Deepgram's and Hume's.
    ModelPath(_SOCKET, "/v1/convai/conversation|/v1/agent/converse|/v0/evi/chat", True),
    ModelPath((UPGRADE, "POST"), "BidiGenerateContent(?:Constrained)?", True),
    # OpenAI's Assistants.
    ModelPath(_POST, f"{_RUNS}(?:{_ID}/submit_tool_outputs)?", True),
    ModelPath(_GET, _RUNS + _ID, True),
    ModelPath(_EITHER, f"{_RUNS}(?:{_ID}/(?:cancel|steps(?:{_ID})?))?", False),
    # OpenAI's hosted agents.
    ModelPath(_POST, "/v1/agents/sessions", True),
    ModelPath(_EITHER, f"/v1/agents/sessions{_ID}/events", True),
    ModelPath(_GET, f"/v1/agents/sessions{_ID}(?:(?:{_ID}){{0,6}}/items)?", False),
    # Anthropic's.
    ModelPath(_GET, f"/v1/sessions{_ID}/(?:events|threads{_ID})/stream", True),
    ModelPath(_EITHER, f"/v1/sessions/sesn_[^/]+(?:/threads{_ID})?/events", True),
    # Mistral's.
    ModelPath(_POST, "/v1/conversations", True, body_key="agent_id"),
    ModelPath(_POST, f"/v1/conversations(?:{_ID}(?:/restart)?)?", False, body_key="inputs"),
    # Bedrock's: `invoke_agent`, `invoke_inline_agent` and `invoke_harness`.
    ModelPath(_POST, f"/agents{_ID}/agentAliases{_ID}/sessions{_ID}/text", True),
    ModelPath(_POST, f"/agents{_ID}", True, body_key="foundationModel"),
    ModelPath(_POST, "/harnesses/invoke", True, query=r"\bharnessArn="),
    # Version 1 of Cohere's chat.
    ModelPath(_POST, "/v1/chat", False, body_key="model"),
)
# One search lets nearly every other request skip the table.
_ANY_MODEL_PATH = re.compile("(?:{})$".format("|".join(row.path for row in _MODEL_PATHS)))


def model_paths(method: str, path: str, query: str) -> list[ModelPath]:
    rows = _MODEL_PATHS if _ANY_MODEL_PATH.search(path) else ()
    return [row for row in rows if row.matches(method, path, query)]


def is_non_model_path(path: str, query: str) -> bool:
    is_transcription = path.endswith("/realtime") and "intent=transcription" in query
    return is_transcription or bool(_NON_MODEL_PATHS.search(path))


def is_model_rpc(path: str) -> bool:
    return bool(_MODEL_RPC.fullmatch(path))


def stores_tools(path: str) -> bool:
    return bool(_STORES_TOOLS.search(path))
