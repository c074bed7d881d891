"""Operators on text."""

import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import irimport
from irimport import InvalidModelError, UnsupportedError
from tests.support.models import (
    assert_gives,
    assert_matches_oracle,
    assert_same,
    node_model,
    oracle,
    parse,
)


def texts(items):
    return np.array(items, object)


def test_concat_broadcasts_and_keeps_rank_0():
    a, b = texts([["a"], ["é\0"]]), texts(["", "z"])
    expected = texts([["a", "az"], ["é\0", "é\0z"]])
    assert_gives(*node_model("StringConcat", [a, b], opset=20), [expected])
    assert_gives(*node_model("StringConcat", [texts("a"), texts("b")], opset=20), [texts("ab")])


@settings(max_examples=60)
@given(
    st.lists(st.text("ab -", max_size=6), min_size=1, max_size=3),
    st.sampled_from([None, "", "-", " ", "ab"]),
    st.sampled_from([None, 0, 1, 2]),
)
def test_split_matches_onnxruntime(items, delimiter, limit):
    options = {"delimiter": delimiter, "maxsplit": limit}
    assert_matches_oracle(
        *node_model("StringSplit", [texts(items)], opset=20, outputs=2, **options)
    )


def test_split_takes_any_whitespace():
    model, feeds = node_model("StringSplit", [texts("\ta\n b ")], opset=20, outputs=2)
    assert_gives(model, feeds, [texts(["a", "b"]), np.array(2)])


@pytest.mark.parametrize(
    ("given", "attributes", "expected"),
    [
        (["The", "Öl", "öl", "x"], {"stopwords": ["the", "ÖL"]}, ["x"]),
        (["The", "the", "a"], {"stopwords": ["the"], "is_case_sensitive": 1}, ["The", "a"]),
        ([["a", "A"]], {"stopwords": ["a"]}, [[""]]),
        (["straße", "ÿ"], {"case_change_action": "UPPER"}, ["STRAßE", "Ÿ"]),
        ([["ΟΔΟΣ", "İ"]], {"case_change_action": "LOWER"}, [["οδοσ", "i"]]),
        ([], {}, [""]),
    ],
)
def test_normalizer(given, attributes, expected):
    for dynamic in (False, True):
        model = node_model(
            "StringNormalizer", [texts(given)], opset=10, dynamic=dynamic, **attributes
        )
        assert_gives(*model, [texts(expected)])


def test_normalizer_refuses_a_locale_with_other_cases():
    model, _ = node_model("StringNormalizer", [texts(["I"])], opset=10, locale="tr_TR")
    with pytest.raises(UnsupportedError, match="tr_TR"):
        irimport.convert(model)


LONGER = ["", "ab", "aB", "AB", "aa", "a\n", "a\nb", "a b", "aé", "a{,2}", "a.b", "a1", "aaa", "a]"]
SUBJECTS = texts([*"aAbkKsiI1\u0663é É_-]{.\n\v\u212a\u017f\u0130\u0131", *LONGER])
PATTERNS = r"""
    \d \D \w+ \W \s \S [\d\s] [^\W\d] [^\D] . (?s). a$\n? (?m)a$\n^b \Aa\z a\b.* a\B.* \B
    (?i)ab a(?i)b (a(?i))b (?i:a)b (?i)a(?-i)b (?i)k (?i)[^k] (?i)\W (?i)[r-t] (?i)i (?i)é b(?i)|a
    [[:alpha:]]+ [[:^alpha:]] [[:punct:][:space:]] []a]+ [^]a] [a-] [a\-k] [\d-a] a{2} a{2,} a{1,2}?
    a{,2} { a{01} \Qa.b\E \Qa\E+ \Qa.b \pL \p{Lu}+ \PL \p{^Ll} [\p{Nd}a]+ \p{Any} \x61 \x{e9} \141
    \012 \. \_ (?P<x>a)b (?<x>a)+ (?U)a* a|b| () (a*)* ^* [a&&b] (?i)\p{Lu} \p{Greek} \C
"""
INVALID = r"(a)\1 (?=a) (?<!a)b a*+ a** a{1001} a{2,1} ( ) [a [z-a] * \Z \ [[:foo:]] (?x)a"


@pytest.mark.parametrize("pattern", PATTERNS.split())
def test_regex_means_what_it_does_in_re2(pattern):
    model = node_model("RegexFullMatch", [SUBJECTS], opset=20, pattern=pattern)
    assert_matches_oracle(*model, targets=["numpy"])


@pytest.mark.parametrize("pattern", INVALID.split())
def test_regex_that_re2_rejects_is_refused(pattern):
    with pytest.raises(InvalidModelError, match="not valid"):
        irimport.convert(node_model("RegexFullMatch", [SUBJECTS], opset=20, pattern=pattern)[0])


def test_a_regex_that_would_backtrack_is_folded_at_once():
    model = parse(f"""g () => (bool y) <string text = {{"{"a" * 200}"}}> {{
        y = RegexFullMatch <pattern = "(a+)+b"> (text)
    }}""")
    assert not irimport.build(model)()


def test_a_regex_without_its_extra_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)
    with pytest.raises(UnsupportedError, match=r"irimport\[regex\]"):
        irimport.convert(node_model("RegexFullMatch", [SUBJECTS], opset=20, pattern="unseen")[0])


def vectorizer(x, pool, **attributes):
    """Over the n-grams 0, 1 | 01, 11, 20 | 012."""
    key = "pool_strings" if x.dtype == object else "pool_int64s"
    defaults = {
        key: [pool(token) for token in (0, 1, 0, 1, 1, 1, 2, 0, 0, 1, 2)],
        "ngram_counts": [0, 2, 8],
        "ngram_indexes": range(6),
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 0,
    }
    return node_model("TfIdfVectorizer", [x], opset=9, **defaults | attributes)


@settings(max_examples=60)
@given(st.data())
def test_vectorizer_matches_onnxruntime(data):
    draw = data.draw
    shape = draw(st.sampled_from([(1,), (9,), (2, 7), (3, 2)]))
    tokens = np.random.default_rng(draw(st.integers(0, 99))).integers(0, 3, shape)
    dtype = draw(st.sampled_from([np.int32, np.int64, object]))
    x = tokens.astype(str).astype(object) if dtype is object else tokens.astype(dtype)
    low, high = sorted(draw(st.integers(1, 3)) for _ in range(2))
    indexes = draw(st.permutations(range(draw(st.sampled_from([6, 8])))))[:6]
    weights = [0.5, 1.5, 2.0, 3.0, 4.0, 5.0] if indexes == list(range(6)) else None
    model = vectorizer(
        x,
        str if dtype is object else int,
        mode=draw(st.sampled_from(["TF", "IDF", "TFIDF"])),
        min_gram_length=low,
        max_gram_length=high,
        max_skip_count=draw(st.integers(0, 3)),
        ngram_indexes=indexes,
        weights=weights,
        dynamic=draw(st.booleans()),
    )
    assert_matches_oracle(*model)


def test_vectorizer_weights_are_in_the_order_of_the_pool():
    """So says the specification; onnxruntime takes them in the order of the output."""
    options = {"ngram_indexes": [5, 4, 3, 2, 1, 0], "weights": [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]}
    model = vectorizer(np.array([0, 1, 1]), int, mode="TFIDF", **options)
    assert_gives(*model, [np.float32([0, 0, 4, 3, 4, 1])])


def test_a_pool_of_strings_survives_a_file(tmp_path):
    model, feeds = vectorizer(texts([list("0120")]), str, mode="TF")
    irimport.save(irimport.convert(model), tmp_path / "m.irm")
    assert_same([irimport.build(tmp_path / "m.irm")(**feeds)], oracle(model, feeds))
