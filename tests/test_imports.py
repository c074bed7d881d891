"""No module imports itself by way of others, not even for its annotations or inside a function."""

import graphlib

import grimp


def test_there_is_no_import_cycle():
    imports = grimp.build_graph("irimport", "irimport_mappings", cache_dir=None)
    edges = {name: imports.find_modules_directly_imported_by(name) for name in imports.modules}
    order = list(graphlib.TopologicalSorter(edges).static_order())
    assert order.index("irimport.core.graph") < order.index("irimport.ops.tensor.movement")
