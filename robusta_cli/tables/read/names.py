"""Matching the names a user types to columns, labels and keys."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from robusta_cli.errors import DataError

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]"
    r"|^(index|idx|key|row([._ ]?names?)?|no\.?|nr|#|unnamed: \d+)$)|[a-z]I[dD]$"
)


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.search(name))


def tidy(text: str) -> str:
    """Return text with composed accents, single spaces and no quotes around it."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\0", "").split())
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]:
        return text[1:-1].strip()
    return text


def fold(text: str) -> str:
    """Return what is left of a text once case, spacing and a final period are ignored."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listing(texts: Iterable[str], most: int = 8) -> str:
    """Quote the first few texts and count the rest."""
    texts = list(texts)
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, texts[:most])) + more


def suggest(typed: str, known: Sequence[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists them."""
    folded = {fold(name): name for name in known}
    if close := difflib.get_close_matches(fold(typed), folded, n=1):
        return f"Did you mean {quoted(folded[close[0]])}?"
    return f"The choices are {listing(known)}."


class Names:
    """Finds a name exactly, or else as the only one that differs in case or spacing."""

    def __init__(self, names: Iterable[str], noun: str = "column", last: str | None = None) -> None:
        self.names = list(names)
        self.noun = noun
        self._last = last
        self._exact = set(self.names)
        self._folded: dict[str, str | None] = {}  # None where several names fold alike
        for name in self.names:
            key = fold(name)
            self._folded[key] = None if key in self._folded else name

    def get(self, typed: str) -> str | None:
        """Return the name that was meant, or None if there is not exactly one."""
        return typed if typed in self._exact else self._folded.get(fold(typed))

    def find(self, typed: str, key: str) -> str:
        """Return the name meant by a name, a position from 1 or `last`, given for option `key`."""
        name = self.get(typed)
        if name is not None:
            return name
        if fold(typed) == "last" and self.names:
            return self._last or self.names[-1]
        if re.fullmatch(r"-?\d+", typed):
            if 1 <= float(typed) <= len(self.names):
                return self.names[int(typed) - 1]
            hint = f"Positions run from 1 to {len(self.names)}."
        else:
            hint = suggest(typed, self.names)
        if not (typed.isascii() or "".join(self.names).isascii()):
            hint += " If those look garbled, name the file's encoding, as in encoding=cp1251."
        raise DataError(f"{key}= names no {self.noun}: {quoted(typed)}. {hint}")

    def find_all(self, items: Sequence[str], key: str) -> list[str]:
        """Like `find`, and rejoins a name that was split at its own commas."""
        most_pieces = 1 + max((name.count(",") for name in self.names), default=0)
        names = []
        while items:
            for count in range(most_pieces, 0, -1):
                pieces = items[:count]
                typed = ",".join(pieces)
                if self.get(typed) and not all(map(self.get, pieces)):
                    break
            names.append(self.find(typed, key))
            items = items[count:]
        return list(dict.fromkeys(names))
