"""Regular expressions, by the RE2 library, which matches in linear time."""

from __future__ import annotations

import functools
from typing import Any

from irimport.ir.errors import InvalidModelError, UnsupportedError
from irimport.ir.quotes import printable, quoted
from irimport.ir.tensors import decode_text, encode_text


@functools.lru_cache(maxsize=64)
def compile_regex(pattern: str) -> Any:
    """`pattern`, for text as UTF-8 bytes. A search finds the longest of the leftmost matches."""
    try:
        import re2
    except ImportError as error:
        raise UnsupportedError('regular expressions need: pip install "irimport[regex]"') from error
    options = re2.Options()
    options.longest_match, options.log_errors = True, False
    try:
        return re2.compile(encode_text(pattern), options)
    except re2.error as error:
        problem = printable(decode_text(error.args[0]))
        raise InvalidModelError(f"the pattern {quoted(pattern)} is not valid: {problem}") from error
