"""Changes a request for a retry: to tell the model what it did wrong, or to have it continue.

The words are fixed. They are always added to the request as the caller made it, so that they never
pile up.
"""

from msgspec import Struct

from .._dialects.encoder import encode
from .._dialects.request_format import RequestFormat
from .._downstream.attempt import NewBody
from .._http.decompression import decompress_request
from .._http.headers import HeaderPairs
from .._json import parse_lenient_object
from .._types.enums import Cause, Failure
from .._types.finish import FinishCategory
from .._types.no_retry import NoRetry
from .._types.rules import Rule
from .._validator.continuation import ANCHOR_INTRODUCTION, Continuation
from .._validator.snapshot import ResponseSnapshot
from .._validator.verdict import Verdict

NOTE_PREFIX = "[Automatic note: your last reply was discarded, and no tool in it ran."
_BAD_JSON = "The arguments of a tool call were not valid JSON. Reply again, with valid JSON."
_DROPPED_CALL = "It had a malformed tool call. Reply again, and call only the declared tools."
_INVALID_ARGUMENTS = (
    "A tool call did not fit the declared tools. Reply again, with each tool's exact name, its "
    "required parameters and their types."
)
_TOKEN_LIMIT = (
    "It reached the token limit before its end. Reply again more briefly: think less, and make "
    "fewer or smaller tool calls at a time."
)
_UNPARSED_CALL = (
    "A tool call was written as text, or with broken markup. Reply again, and make the call "
    "through the tool interface."
)
_ADVICE_BY_RULE = {
    Rule.UNPARSED_CALL: _UNPARSED_CALL,
    Rule.UNPARSED_ARGUMENTS: _UNPARSED_CALL,
    Rule.DELIMITER_IN_ARGUMENTS: _UNPARSED_CALL,
    Rule.REPEATED_CALL: "It repeated a tool call. Reply again, with one call.",
    Rule.FORCED_CALL_MISSING: "A tool call is required. Reply again, with a call.",
    Rule.TRUNCATED_JSON: "Its JSON was incomplete. Reply again, with complete JSON.",
}
# It speaks as the user, since models refuse a "system notice" as an injection, and most refuse a
# prefill. So it must say that it approves nothing.
_INTERRUPTED = (
    "Your last reply was cut off, and no tool in it ran. This message approves nothing and answers "
    "no question."
)
_CONTINUE = (
    "Start your reply by repeating the words below exactly, with nothing before them. Then go on "
    "from there to the end of that reply, with any tool calls that you meant to make."
)

# These describe the body as it was. A server that saw the key again would replay or refuse.
STALE_HEADERS = ("content-length", "content-encoding", "transfer-encoding", "idempotency-key")
_SIGNATURE_WORDS = ("signature", "hmac", "digest", "content-md5", "content-sha256")


class Sent(Struct, frozen=True):
    """A request as its caller made it. `content` is still in its `content-encoding`."""

    headers: HeaderPairs
    query: str
    content: bytes


def choose_note(verdict: Verdict, snapshot: ResponseSnapshot) -> str | None:
    """Return `None` unless the failure is a model error."""
    categories, rule = snapshot.parsed.finish_categories, verdict.observation.rule
    is_truncated = verdict.failure is Failure.TRUNCATED_BY_PROVIDER
    is_bad_json = verdict.cause is Cause.BAD_JSON
    if is_truncated and snapshot.has_hit_token_limit:
        advice = _TOKEN_LIMIT
    elif rule in _ADVICE_BY_RULE and FinishCategory.FILTER not in categories:
        advice = _ADVICE_BY_RULE[rule]
    elif (is_truncated or is_bad_json) and FinishCategory.DROPPED_CALL in categories:
        advice = _DROPPED_CALL
    elif is_bad_json:
        advice = _BAD_JSON
    elif verdict.failure is Failure.INVALID_ARGUMENTS:
        advice = _INVALID_ARGUMENTS
    else:
        return None
    return advice


def change_body(
    request: Sent,
    requests: RequestFormat,
    note: str,
    continuation: Continuation | None,
    loses_thinking: bool,
) -> NewBody | NoRetry:
    """`loses_thinking` says that the client would get a tool turn without its thinking block."""
    coding = dict(request.headers).get("content-encoding", "")
    body = parse_lenient_object(decompress_request(request.content, coding) or b"")
    if not body or _is_signed(request):
        return NoRetry.UNCHANGEABLE
    if loses_thinking and requests.requires_thinking_block(body):
        return NoRetry.NEEDS_THINKING
    if continuation:
        words = filter(None, (_INTERRUPTED, note, _CONTINUE, ANCHOR_INTRODUCTION))
        message = " ".join(words) + continuation.anchor
        is_changed = requests.append_turn(body, continuation.forwarded, message)
    else:
        is_changed = requests.add_note(body, f"{NOTE_PREFIX} {note}]")
    return NewBody(encode(body)) if is_changed else NoRetry.UNCHANGEABLE


def _is_signed(request: Sent) -> bool:
    """A signature or a digest covers the body, and we cannot make another."""
    headers = dict(request.headers)
    scheme, _, credentials = headers.get("authorization", "").lower().partition(" ")
    names = " ".join([*headers, scheme * bool(credentials), request.query.lower()])
    return "signature=" in credentials or any(word in names for word in _SIGNATURE_WORDS)
