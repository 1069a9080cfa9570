"""Distinguish free text and structured strings from identifiers."""

import re
import unicodedata
from collections import Counter
from itertools import chain, pairwise, takewhile

import numpy as np

from sktabembed._columns.cells import Cells
from sktabembed._columns.notation import is_plain_number

MAX_SAMPLED_TEXTS = 1000
# The median length, in bytes, from which texts count as sentences rather than labels.
SENTENCE = 50
# Text of this length that contains spaces is never an identifier.
PARAGRAPH = 100
MAX_PARTS = 8
# These patterns behave the same in Python and in RE2, which ONNX uses.
LETTERS = "[A-Za-z\u00c0-\u1fff\u3040-\ud7ff]+"
DIGITS = "[0-9]{1,15}"
# Thai, Lao, Tibetan, Burmese, Khmer, and the scripts of China, Japan and Korea.
UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\ud7ff\U00020000-\U0003ffff]")


def normalize_character(character: str, narrows: bool = True) -> str:
    """Lower-case a character, or return a space if it is not part of a word or an emoji.

    With ``narrows``, a full-width letter or digit becomes the ordinary one.
    """
    if narrows and unicodedata.east_asian_width(character) == "F":
        character = unicodedata.normalize("NFKC", character)[0]
    category = unicodedata.category(character)
    if category[0] in "PZ" or category in ("Cc", "Cf", "Cs", "Sc", "Sk", "Sm"):
        return " "
    return character.casefold() if len(character.casefold()) == 1 else character


class _Translation(dict[int, str]):
    """A table for ``str.translate`` that fills itself."""

    def __init__(self, narrows: bool) -> None:
        self.narrows = narrows

    def __missing__(self, point: int) -> str:
        return self.setdefault(point, normalize_character(chr(point), self.narrows))


_TRANSLATIONS = {narrows: _Translation(narrows) for narrows in (False, True)}


def normalize_text(text: str, narrows: bool = True) -> str:
    return text.translate(_TRANSLATIONS[narrows])


def sample_texts(texts: list[str]) -> list[str]:
    """Return the beginnings of evenly spaced texts, as a sample of the column."""
    return [text[:500] for text in texts[:: len(texts) // MAX_SAMPLED_TEXTS + 1]]


def is_readable(texts: list[str]) -> bool:
    """Whether these distinct strings carry information, rather than just identifying rows."""
    return has_words(texts) or has_parts(texts) or _are_sequences(texts)


def are_sentences(cells: Cells) -> bool:
    """Whether most texts are long and unique. A few, such as "no comment", may repeat."""
    once = [cells.texts[code] for code in np.flatnonzero(cells.counts == 1)]
    if len(once) <= len(cells.texts) / 2:
        return False
    sizes = [len(text.encode(errors="replace")) for text in sample_texts(once)]
    return bool(np.median(sizes) >= SENTENCE) and has_words(once)


def has_words(texts: list[str]) -> bool:
    """Whether most of the texts differ by words of some language, rather than by codes."""
    texts = sample_texts(texts)
    spaced = [text for text in texts if " " in text or UNSPACED.search(text)]
    if sum(len(text) >= PARAGRAPH for text in spaced) > len(texts) / 2:
        return True
    if sum(map(bool, _varying_words(texts))) <= len(texts) / 2:
        return False
    if len(spaced) > len(texts) / 2:
        return True
    start, end = _shared_length(texts), _shared_length([text[::-1] for text in texts])
    return _resemble_language([normalize_text(text[start : len(text) - end]) for text in texts])


def share_words(texts: list[str]) -> bool:
    """Whether many of these distinct texts have a word in common with another."""
    words = _varying_words(sample_texts(texts))
    counts = Counter(chain.from_iterable(words))
    return bool(np.mean([any(counts[word] > 1 for word in found) for found in words]) > 1 / 3)


def number_pattern(texts: list[str]) -> str:
    """Return a regex for the numbers in ``texts``. ``1.2.3`` has no decimals, ``C-12`` no sign."""
    joined = "\n".join(sample_texts(texts))
    sign = "" if re.search(r"\w ?-\d", joined) else "-?"
    is_dotted = len(re.findall(r"\d\.\d+\.\d", joined)) > 0.1 * joined.count("\n")
    return sign + DIGITS + ("" if is_dotted else rf"(?:\.{DIGITS})?")


def has_parts(texts: list[str]) -> bool:
    """Whether the texts are a few runs of letters and of digits, in much the same order.

    Two parts must vary and one of them must repeat, which rules out serial numbers such as
    ``ID00123``. Texts with decimals also count, as do times, and plain numbers among ranges.
    """
    texts = sample_texts(texts)
    pattern = re.compile(f"({number_pattern(texts)})|({LETTERS})")
    parts = [pattern.findall(text) for text in texts]
    shapes = [tuple(bool(number) for number, _ in found) for found in parts]
    common = Counter(shapes).most_common(3)
    shape = common[0][0]
    if sum(count for _, count in common) < 0.75 * len(texts) or len(shape) > MAX_PARTS:
        return False
    if not any(shape) and np.mean([" " in text for text in texts]) > 0.5:
        return False  # Plain words.
    alike = [found for found, form in zip(parts, shapes, strict=True) if form == shape]
    sizes = [size for values in zip(*alike, strict=True) if (size := len(set(values))) > 1]
    decimals = {number for found in alike for number, _ in found if "." in number}
    n_plain = sum(map(is_plain_number, texts))
    n_times = sum(bool(re.match(r"\d\d?:\d\d\b", text)) for text in texts)
    if max(len(decimals), n_times) > len(alike) / 4 or len(texts) / 2 < n_plain < len(texts):
        return True
    return len(sizes) > 1 and min(sizes) <= len(alike) / 2


def _are_sequences(texts: list[str]) -> bool:
    """Whether the texts resemble formulas or genes: varied lengths, or a small alphabet."""
    texts = sample_texts(texts)
    short, long = np.quantile(list(map(len, texts)), [0.25, 0.75])
    characters = set("".join(texts))
    is_code = len(characters) < 10 and all(map(str.isalpha, characters))
    return bool(long - short > max(4, short / 4) or is_code)


def _varying_words(texts: list[str]) -> list[set[str]]:
    """Return each text's words, except those that nearly all the texts have.

    A token with digits, such as ``t12``, counts only in a list of several common ones, like tags.
    """
    tokens = [{*text.split(), *UNSPACED.findall(text)} for text in map(normalize_text, texts)]
    counts = Counter(chain.from_iterable(tokens))
    varying = {token for token, count in counts.items() if count < 0.95 * len(texts)}
    words = {t for t in varying if (len(t) > 1 or UNSPACED.match(t)) and not re.search(r"\d", t)}
    tags = {token for token in varying - words if counts[token] >= 5}
    with_tags = words | tags
    return [found & (with_tags if len(found & tags) >= 4 else words) for found in tokens]


def _shared_length(texts: list[str]) -> int:
    """Count the characters that all the texts start with."""
    return len(list(takewhile(lambda nth: len(set(nth)) == 1, zip(*texts, strict=False))))


def _resemble_language(texts: list[str]) -> bool:
    """Whether pairs of letters repeat more often than by chance, as they do in any language."""
    # Digits stay out: in 7590-VHVEG, a digit follows a digit more often than by chance.
    words = (word for text in texts for word in re.split(r"[\d ]+", text))
    pairs = [pair for word in words for pair in pairwise(word)]
    if len(pairs) < 2:
        return False
    firsts, seconds = map(list, zip(*pairs, strict=True))
    return _chance_of_equal(pairs) > 1.3 * _chance_of_equal(firsts) * _chance_of_equal(seconds)


def _chance_of_equal(items: list[str] | list[tuple[str, str]]) -> float:
    counts = np.array(list(Counter(items).values()))
    return float(counts @ (counts - 1) / (len(items) * (len(items) - 1)))
