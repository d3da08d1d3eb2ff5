"""Cohere declares a function and encodes a result as chat does.

A tool has no `strict` here: the request's `strict_tools` applies to all of them.
"""

from collections.abc import Sequence
from dataclasses import replace

from ..chat.tools import ChatTools
from ..parser import Message
from ..tool_format import Function, ToolFormat


class CohereTools(ChatTools):
    strict_keywords = ToolFormat.strict_keywords

    def declare(self, functions: Sequence[Function]) -> list[Message]:
        return super().declare([replace(each, strict=False) for each in functions])
