"""A tiny source format, on public names alone: one step on a float vector in each line."""

import numpy as np

from irimport import (
    Attribute,
    DType,
    Graph,
    GraphValue,
    Kind,
    Model,
    Node,
    RuleSet,
    SourceFormat,
    Tensor,
    TensorType,
    ops,
)


class Steps(SourceFormat):
    name = "steps"
    suffixes = (".steps",)

    def read(self, path):
        x = last = GraphValue("x", TensorType(DType.FLOAT32, [2]))
        nodes, stored = [], []
        for index, line in enumerate(path.read_text().splitlines()):
            op_type, *numbers = line.split()
            operands, attributes, last = [last], {}, GraphValue(f"v{index}")
            if op_type == "shift":
                stored.append(GraphValue(f"w{index}", initializer=Tensor(np.float32(numbers))))
                operands.append(stored[-1])
            else:
                attributes["slope"] = Attribute("slope", Kind.FLOAT, float(*numbers))
            nodes.append(Node(op_type, operands, [last], attributes))
        return Model(self.name, Graph([x], [last], nodes, stored), {"": 1})


STEPS = Steps()
RULES = RuleSet(STEPS)
RULES.map("shift", to=ops.add)


@RULES.lower("leak")
def leak(x, *, slope: float):
    return ops.leaky_relu(x, slope=slope)
