"""Turns users' text into topics and frame ids that are legal, and that never collide."""

import re
from collections.abc import Hashable

import xxhash

# ROS allows a topic 247 characters; this leaves room for a namespace.
TOKEN_LENGTH_MAX = 100
TOKEN_PATTERN = r"[A-Za-z_][A-Za-z0-9_]*"


def topic_token(text: str) -> str:
    """Return the text if every stack takes it as one part of a topic, else its letters and a hash of it."""
    plain = "_".join(re.findall("[A-Za-z0-9]+", text))[:TOKEN_LENGTH_MAX].rstrip("_")
    if plain == text and text[:1].isalpha():
        return text
    digest = xxhash.xxh3_64_hexdigest(text.encode(errors="surrogatepass"))[:8]
    return "_".join(filter(None, ("" if plain[:1].isalpha() else "x", plain, digest)))


class UniqueNames:
    """Gives each owner a name of its own, for good: the one that it asks for, or else that with a number."""

    def __init__(self) -> None:
        self.names: dict[Hashable, str] = {}
        self._taken: set[str] = set()

    def of(self, owner: Hashable, wanted: str) -> str:
        if owner not in self.names:
            name, count = wanted, 1
            while name in self._taken:
                count += 1
                name = f"{wanted}_{count}"
            self.names[owner] = name
            self._taken.add(name)
        return self.names[owner]
