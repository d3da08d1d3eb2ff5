"""Mutations of bytes, of lines, and of the JSON in a line, which stays valid JSON."""

import json
from collections import Counter

_TOKENS = (
    *(b"\n", b"\r", b"\n\n", b"\r\n", b"\0", b"\xff", b"\xef\xbb\xbf", b" ", b":", b",", b'"'),
    *(b"{", b"}", b"[", b"]", b"\\", b"\\ud83d", b"\\ude00", b"null", b"NaN", b"1e999", b"-1"),
    *(b"data: ", b"event: error\n", b"[DONE]", b"9" * 5000, b"[" * 600),
)
_VALUES = (
    *(None, True, False, 0, 1, 2, -1, 99, 2**31, 2**64, 1.0, 0.5, float("inf"), float("nan")),
    *("", " ", "a", "0", "{}", "[]", "null", "{", '{"a":1}', "\ud83d", "\ude00", "\u2028", "\0"),
    *({}, [], [{}], [[]], [None], [""], {"a": 1}),
)


class Mutator:
    """`corpus` supplies lines and JSON values to splice in, and `choose_word` keys and strings."""

    def __init__(self, random, corpus, choose_word):
        self._random, self._corpus, self._choose_word = random, corpus, choose_word
        self._line_counts, self._counted_input_count = Counter(), 0

    def mutate(self, data):
        for each in self._corpus[self._counted_input_count :]:
            self._line_counts.update(each.splitlines(keepends=True))
        self._counted_input_count = len(self._corpus)
        mutations = (self._mutate_bytes, self._mutate_lines, self._mutate_json)
        count = self._random.choice((1, 1, 1, 2, 2, 3, 6))
        for mutation in self._random.choices(mutations, weights=(2, 3, 6), k=count):
            data = mutation(data)
        return data

    def _mutate_bytes(self, data):
        random = self._random
        start = end = random.randint(0, len(data))
        match random.randrange(6):
            case 0:
                inserted, end = random.randbytes(1), start + 1
            case 1:
                inserted, end = bytes([random.randrange(12)]), start + 1
            case 2:
                inserted, end = b"", start + random.choice((1, 2, 8, 40, len(data)))
            case 3:
                inserted = random.choice(_TOKENS)
            case 4:
                inserted = self._choose_word().encode()
            case _:
                other = random.choice(self._corpus)
                inserted = other[random.randint(0, len(other)) :][: random.randint(1, 60)]
        return data[:start] + inserted + data[end:]

    def _mutate_lines(self, data):
        random, lines = self._random, data.split(b"\n")
        index, other_index = random.randrange(len(lines)), random.randrange(len(lines))
        other_lines = random.choice(self._corpus).split(b"\n")
        other_lines = other_lines[random.randrange(len(other_lines)) :]
        match random.randrange(5):
            case 0:
                del lines[index : index + random.choice((1, 1, 2, 5))]
            case 1:
                lines.insert(random.choice((index, other_index)), lines[index])
            case 2:
                lines[index], lines[other_index] = lines[other_index], lines[index]
            case 3:
                lines[index:index] = other_lines[: random.choice((1, 1, 2, 5))]
            case _:
                lines[index:] = other_lines
        return b"\n".join(lines)

    def _mutate_json(self, data):
        random = self._random
        before, document, after = self._split_at_json(data)
        if not (fields := _list_fields(document)):
            return self._mutate_bytes(data)
        parent, key = random.choice(fields)
        other_fields = _list_fields(self._split_at_json(random.choice(self._corpus))[1])
        other_parent, other_key = random.choice(other_fields or fields)
        other_value = json.loads(json.dumps(other_parent[other_key]))
        match random.randrange(8), parent, parent[key]:
            case 0, _, _:
                del parent[key]
            case 1 | 2, list(), value:
                parent.insert(key, random.choice((value, other_value)))
            case 1, dict(), _:
                parent[str(other_key)] = random.choice((other_value, self._generate_value()))
            case 2 | 3, dict(), _:
                parent[self._choose_word()] = self._generate_value()
            case 4, _, str(text):  # which may be JSON, or a saved response
                parent[key] = self.mutate(text.encode(errors="replace")).decode(errors="replace")
            case 4, _, int(number):
                parent[key] = number + random.choice((-1, 1))
            case 5, _, _:
                parent[key] = other_value
            case _:
                parent[key] = self._generate_value()
        return before + json.dumps(document).encode() + after

    def _generate_value(self):
        match self._random.randrange(8):
            case 0 | 1:
                return self._choose_word()
            case 2:
                return {self._choose_word(): self._generate_value()}
            case 3:
                return [self._generate_value()]
        return self._random.choice(_VALUES)

    def _split_at_json(self, data):
        """Parse the object that ends a random line. It is `None` if that is not valid JSON.

        A line that is rare in the corpus is preferred, since it is what reached a new branch.
        """
        lines = data.splitlines(keepends=True)
        if indexes := [index for index, line in enumerate(lines) if b"{" in line]:
            counts = self._line_counts
            weights = [1 / (1 + counts[lines[each]]) ** 2 for each in indexes]
            (index,) = self._random.choices(indexes, weights)
            line = lines[index]
            start, end = line.index(b"{"), line.rfind(b"}") + 1
            try:
                document = json.loads(line[start:end])
            except ValueError, RecursionError:
                return data, None, b""
            before, after = [*lines[:index], line[:start]], [line[end:], *lines[index + 1 :]]
            return b"".join(before), document, b"".join(after)
        return data, None, b""


def _list_fields(document):
    """Each container in `document`, with each of its keys or indexes."""
    fields, containers = [], [document] if document else []
    for parent in containers:
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            fields.append((parent, key))
            if isinstance(parent[key], dict | list):
                containers.append(parent[key])
    return fields
