"""The command `ops`."""

import json

from irimport.api.converting import find_target
from irimport.cli.options import Json, TargetName
from irimport.cli.terminal import show
from irimport.ops import Tier, core_ops


def ops(target: TargetName = None, as_json: Json = False) -> None:
    """List the core ops, or those that a target takes."""
    listed = [op for op in core_ops().values() if not target or find_target(target).takes(op)]
    tiers = {
        f"{tier.value}s": [op.name for op in listed if op.tier is tier]
        for tier in (Tier.PRIMITIVE, Tier.COMPOSITE, Tier.EXTENSION)
    }
    if as_json:
        print(json.dumps(tiers, indent=2))
        return
    for title, names in tiers.items():
        show(f"{len(names)} {title}: {', '.join(names)}")
