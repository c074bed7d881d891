"""Subgraphs and variables. The reader has made each variable an input and an output."""

from irimport import RuleSet, Subgraph, UnsupportedError, Value, ops

rules = RuleSet("tflite")

rules.map("ASSIGN_VARIABLE", to=ops.identity)


@rules.lower("VAR_HANDLE", ignore=["container", "shared_name"])
def var_handle() -> list[Value]:
    return []


@rules.lower("READ_VARIABLE")
def read_variable(content: Value | None = None) -> Value:
    if content is None:
        raise UnsupportedError("nothing that this signature runs has assigned the variable before")
    return content


@rules.lower("CALL_ONCE")
def call_once(*state: Value, init_subgraph: Subgraph | None = None) -> list[Value]:
    """It has no subgraph where that only gave variables the constants that they start with."""
    if init_subgraph is None:
        return []
    is_done, *contents = state
    return [
        ops.constant(True),
        *ops.cond(is_done, lambda: contents, lambda: init_subgraph(*contents)),
    ]


@rules.lower("IF")
def if_(
    condition: Value, *inputs: Value, then_subgraph: Subgraph, else_subgraph: Subgraph
) -> tuple[Value, ...]:
    return ops.cond(condition, lambda: then_subgraph(*inputs), lambda: else_subgraph(*inputs))


@rules.lower("WHILE")
def while_(*inputs: Value, cond_subgraph: Subgraph, body_subgraph: Subgraph) -> tuple[Value, ...]:
    def tested(*state: Value) -> list[Value]:
        """The condition, and the state with any variables that testing it has updated."""
        condition, *updated = cond_subgraph(*state)
        return [ops.reshape(condition, shape=()), *state[: len(state) - len(updated)], *updated]

    condition, *start = tested(*inputs)
    return ops.repeat(condition, start, lambda *state: tested(*body_subgraph(*state)))


# A decomposition has the meaning of its composite, whatever that is called and configured with.
@rules.lower(
    "STABLEHLO_COMPOSITE",
    ignore=["name", "version", "composite_attributes", "composite_attributes_format"],
)
def composite(*inputs: Value, decomposition_subgraph: Subgraph) -> tuple[Value, ...]:
    return decomposition_subgraph(*inputs)
