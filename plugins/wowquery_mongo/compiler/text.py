"""Tests of text. No operand is ever a pattern, and the server's own case folding is never used."""

import sys

from bson import Regex

from wowquery.model.text import variants
from wowquery.spi.plan import TextMatch
from wowquery_mongo.compiler.terms import Document, Term, let, literal, present

# The server limits both a pattern's length and its compiled size.
_LONGEST_IN_PATTERN = 500
_SURROGATES = range(0xD800, 0xE000)


def text_operators(node: TextMatch, operand: str) -> Document | None:
    """The test in the query language, if that can spell it."""
    if node.where == "starts-with" and not node.folded:
        end = _past_prefix(operand)
        return {"$gte": operand} if end is None else {"$gte": operand, "$lt": end}
    if len(operand) > _LONGEST_IN_PATTERN:
        return None
    choices = map(variants, operand) if node.folded else operand
    pattern = "".join(_escaped(each) if len(each) == 1 else f"[{_escaped(each)}]" for each in choices)
    # `$` would also match before a final newline.
    start, end = {"contains": ("", ""), "starts-with": (r"\A", ""), "ends-with": ("", r"\z")}[node.where]
    return {"$regex": Regex(start + pattern + end)}


def text_test(node: TextMatch, operand: str, text: Term) -> Term:
    if not operand:
        return present(text)
    size = len(operand.encode())
    window: list[Term] = []
    if node.where == "starts-with":
        window = [0, size]
    elif node.where == "ends-with":
        window = [{"$max": [0, {"$subtract": [{"$strLenBytes": "$$text"}, size]}]}]
    found = {"$gte": [{"$indexOfBytes": ["$$text", literal(operand), *window]}, 0]}
    text = {"$ifNull": [text, ""]}
    return let(found, text=_folded(text, operand) if node.folded else text)


def _folded(text: Term, operand: str) -> Term:
    """Only the characters that fold to one of the operand's can matter."""
    swaps = [
        {"old": old, "new": new} for new in dict.fromkeys(operand) for old in variants(new) if old != new
    ]
    swap = {"$replaceAll": {"input": "$$value", "find": "$$this.old", "replacement": "$$this.new"}}
    return {"$reduce": {"input": literal(swaps), "initialValue": text, "in": swap}}


def _escaped(text: str) -> str:
    return "".join(each if each.isascii() and each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)


def _past_prefix(prefix: str) -> str | None:
    """The least text that is greater than all that starts with it."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    if not stem:
        return None
    following = ord(stem[-1]) + 1
    return stem[:-1] + chr(_SURROGATES.stop if following in _SURROGATES else following)
