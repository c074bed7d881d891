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
    oracle_name = "the step machine"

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

    def oracle(self, model):
        def run(inputs):
            graph = model.graph
            known = {value: inputs[value.name] for value in graph.inputs}
            known |= {value: value.initializer.numpy() for value in graph.initializers}
            for node in graph.nodes:
                x, *more = (known[value] for value in node.inputs)
                slope = node.attributes["slope"].value if node.op_type == "leak" else 1
                known[node.outputs[0]] = np.where(x < 0, x * slope, x) + sum(more)
            return [known[value] for value in graph.outputs]

        return run


STEPS = Steps()
RULES = RuleSet(STEPS)
RULES.map("shift", to=ops.add)


@RULES.lower("leak")
def leak(x, *, slope: float):
    return ops.leaky_relu(x, slope=slope)
