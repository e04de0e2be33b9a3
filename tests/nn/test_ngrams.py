from zlib import crc32

import pytest

import msgflux.nn as nn
from msgflux.errors import ArgumentError, UsageError


def hashes(text, **options):
    return nn.HashedNGrams(2**32, **options)([text])[0].tolist()


def test_the_hashes_never_change():
    """Stored weights are indexed by them."""
    words = [crc32(gram) for gram in (b"my", b"card", b"!", b"my card", b"card !")]
    grams = (
        b" my",
        b"my ",
        b" my ",
        b" ca",
        b"car",
        b"ard",
        b"rd ",
        b" car",
        b"card",
        b"ard ",
        b" ! ",
    )
    assert hashes("My  card!") == words + [crc32(gram, 1) for gram in grams]
    assert nn.HashedNGrams(chars=None)(["card"])[0].tolist() == [crc32(b"card") % 2**15]


def test_case_and_unicode_forms_do_not_matter():
    assert hashes("CAFE\u0301 Straße") == hashes("café strasse")
    assert hashes("a, é", chars=None)[:2] == hashes("a,", chars=None)[:2]


def test_combining_marks_stay_in_their_word():
    assert len(hashes("हिन्दी भाषा", words=(1, 1), chars=None)) == 2


def test_any_text_is_accepted():
    assert hashes("") == []
    assert len(hashes("\ud800", words=None)) == 1


def test_bad_input_is_explained():
    with pytest.raises(UsageError, match=r"\[text\]"):
        nn.HashedNGrams()("one text")
    with pytest.raises(UsageError, match="not NoneType"):
        nn.HashedNGrams()([None])
    for options in (
        {"words": 2},
        {"chars": (4, 3)},
        {"words": None, "chars": None},
        {"buckets": 0},
    ):
        with pytest.raises(ArgumentError, match=next(iter(options))):
            nn.HashedNGrams(**options)
