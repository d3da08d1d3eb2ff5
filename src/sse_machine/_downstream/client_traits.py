"""What differs among the clients that a `Downstream` serves."""

from collections.abc import Callable

from msgspec import Struct


class ClientTraits(Struct, frozen=True, kw_only=True):
    is_sdk: bool = False  # one of the providers' own SDKs, in this process
    accepts_placeholders: bool = False  # it takes events before the start event
    drops_incomplete_blocks: bool = False  # see `Encoder`
    permanent_status: int = 400  # an error status that it does not retry
    # It retries an error status within each retry of a stream, so an error event costs far less.
    prefers_error_event: bool = False
    # It retries a stream that fails before any content as one non-streaming request, and gives up
    # if that body is malformed too. An error that invites a retry would bring ten in their place.
    falls_back_to_document: bool = False
    retries_only_aborts: bool = False  # it handles a lost connection better than an error event
    reads_error_alone: bool = False  # it sees an error in mid-stream only in a read of its own


def is_beta_stream_helper(get_header: Callable[[str], str]) -> bool:
    """Whether a request comes from the stream helper of Anthropic's beta client."""
    return get_header("x-stainless-stream-helper") == "beta.messages"
