"""Running generated code once, as a Python module that tracebacks and compilers find."""

from __future__ import annotations

import hashlib
import linecache
import sys
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any

from irimport.ir.errors import UnsupportedError

_PREFIX = "irimport_generated_"
LOCK = threading.RLock()


def is_generated(module: str) -> bool:
    """Whether `defined_by` made the Python module of this name."""
    return module.startswith(_PREFIX)


def defined_by(
    text: str, foreign: Mapping[str, Any], finish: Callable[[dict[str, Any]], None] | None = None
) -> dict[str, Any]:
    """What `text` defines, given the names in `foreign`. The first time, `finish` may add to it."""
    digest = hashlib.sha256(f"{text}{list(map(id, foreign.values()))}".encode()).hexdigest()
    name = _PREFIX + digest[:24]
    with LOCK:
        if name not in sys.modules:
            module, file = types.ModuleType(name), f"<{name}>.py"
            try:
                code = compile(text, file, "exec", dont_inherit=True)
            except (SyntaxError, RecursionError) as error:
                raise UnsupportedError(
                    f"the model is nested too deeply for Python: {error}"
                ) from error
            linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
            vars(module).update(foreign, __file__=file)
            exec(code, vars(module))
            if finish is not None:
                finish(vars(module))
            sys.modules[name] = module
    return vars(sys.modules[name])
