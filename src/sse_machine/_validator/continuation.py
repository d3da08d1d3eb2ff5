"""Finds where a new attempt's text continues the text that was already forwarded.

The model is asked to repeat the *anchor*, the end of the forwarded text, and to go on from there.
Its text up to the anchor's end is dropped, so that nothing is duplicated or skipped.
"""

import re
from itertools import takewhile

from msgspec import Struct

from .._types.rules import Rule

ANCHOR_INTRODUCTION = "The words to repeat are:\n\n"
_MIN_ANCHOR_LENGTH = 40
_MAX_WORD_LENGTH = 20
_LOOKAHEAD_LENGTH = 40  # of the text after the anchor, which is checked for a repetition
_MAX_PREAMBLE_LENGTH = 256
_MIN_DISTINCTIVE_LENGTH = 8  # shorter text may also be the start of another word
_SENTENCE_END = re.compile(r"""(?:[.!?\u2026\u3002\uff01\uff1f][*_"'\u201d\u2019)\]]*|```)\Z""")
_QUESTION_MARK = re.compile(r"[?\uff1f\u061f](?![\w=&])")  # and not a URL's query
_THINK_START, _THINK_END = re.compile(r"\s*+<think>"), "</think>"
_PARAGRAPH_BREAK = re.compile(r"\n[ \t\r]*+\n")


class Continuation(Struct, frozen=True):
    """With `is_text_complete` the anchor is optional, and text without it is dropped."""

    forwarded: str
    anchor: str
    is_text_complete: bool
    requires_call: bool

    def find_offset(self, text: str, is_final: bool) -> int | Rule | None:
        """Return how many characters of the new attempt's `text` to drop, or the rule that it
        violates, or `None` while more text is needed to tell."""
        window = len(self.forwarded) + _MAX_PREAMBLE_LENGTH
        if len(self.anchor) < _MIN_DISTINCTIVE_LENGTH:  # a preamble could contain it by chance
            window = min(window, len(text) - len(text.lstrip()) + len(self.anchor))
        search_start = 0
        if _THINK_START.match(text) and not _is_in_thinking(self.forwarded):
            # Inline thinking often quotes the anchor, so only a match that ends after it counts.
            if (thinking_end := text.find(_THINK_END)) < 0:
                search_start = window = len(text) + 1
            else:
                search_start = max(0, thinking_end + len(_THINK_END) - len(self.anchor))
                window += thinking_end + len(_THINK_END)
        start = text.find(self.anchor, search_start, window)
        if start < 0 and self.is_text_complete:
            return len(text) if is_final else None
        if start < 0:
            return Rule.ANCHOR_MISSING if is_final or len(text) >= window else None
        end = start + len(self.anchor)
        # The anchor leaves out trailing white space, which a model that adds nothing would omit.
        padding = self.forwarded[len(self.forwarded.rstrip()) :]
        if not is_final and len(text) < end + len(padding) + _LOOKAHEAD_LENGTH:
            return None
        pairs = zip(padding, text[end : end + len(padding)], strict=False)
        end += len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])
        following = text[end : end + _LOOKAHEAD_LENGTH].strip()
        if _repeats(following, self.anchor) or _repeats(following, self.forwarded.strip()):
            return Rule.TEXT_REPEATED
        is_finished = self.is_text_complete or _SENTENCE_END.search(self.anchor)
        return end if is_finished or not is_final or text[end:].strip() else Rule.NOTHING_ADDED

    def find_violation(self, text: str, has_calls: bool) -> Rule | None:
        if isinstance(offset := self.find_offset(text, is_final=True), Rule):
            # A model may well end its text in mid-sentence to make a call.
            return None if offset is Rule.NOTHING_ADDED and has_calls else offset
        return Rule.INTERRUPTED_CALL_MISSING if self.requires_call and not has_calls else None

    def get_final_offset(self, text: str) -> int:
        offset = self.find_offset(text, is_final=True)
        return len(text) if offset is None or isinstance(offset, Rule) else offset


def join_text(text: str, continuation: Continuation | None) -> str:
    """Return the call's text, given that of its last attempt."""
    if continuation is None:
        return text
    return continuation.forwarded + text[continuation.get_final_offset(text) :]


def choose_anchor(forwarded: str) -> str:
    """Return an end of `forwarded` that starts at a word, and occurs in it only once."""
    text, length = forwarded.strip(), _MIN_ANCHOR_LENGTH
    while length < len(text):
        start = len(text) - length
        word_starts = range(start, max(start - _MAX_WORD_LENGTH, 0), -1)
        start = next((each for each in word_starts if text[each - 1].isspace()), start)
        anchor = text[start:].lstrip()
        if text.find(anchor) == len(text) - len(anchor):
            return anchor
        length *= 2
    return text


def ends_with_question(text: str) -> bool:
    return bool(_QUESTION_MARK.search(_PARAGRAPH_BREAK.split(text.rstrip())[-1]))


def _is_in_thinking(text: str) -> bool:
    return bool(_THINK_START.match(text)) and _THINK_END not in text


def _repeats(following: str, earlier: str) -> bool:
    if len(following) >= _LOOKAHEAD_LENGTH // 2 and earlier.startswith(following):
        return True
    if not following.startswith(earlier):
        return False
    is_distinctive = len(earlier) >= _MIN_DISTINCTIVE_LENGTH or len(earlier.split()) > 1
    return is_distinctive or not following[len(earlier) :][:1].isalnum()
