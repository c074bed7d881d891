"""The old names of modules that released docs and saved torch modules refer to."""

import importlib
import sys

MOVED = {
    "irimport.ops.core": "irimport.core",
    "irimport.ops.core.graph": "irimport.core.graph",
    "irimport.ops.core.inference": "irimport.core.type_rules",
    "irimport.ops.core.op": "irimport.core.declaring",
}

sys.modules.update({old: importlib.import_module(new) for old, new in MOVED.items()})
