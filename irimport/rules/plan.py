"""A rule fitted to one version of its operator: checked once, then applied to many nodes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from irimport import ops
from irimport.core.graph import Value
from irimport.core.op import Op, Tier
from irimport.core.signature import REQUIRED, Parameter, unchanged
from irimport.ir import IRAttribute, IROpDef, Kind, Tensor
from irimport.ir.errors import InvalidModelError, RuleError, UnsupportedError
from irimport.ir.quotes import quoted, suggestion
from irimport.passes.weights.computed import folded, kernel_of
from irimport.rules.bindings import Binding
from irimport.rules.formulas.evaluation import evaluate, failing_part
from irimport.rules.formulas.syntax import Formula, check_plain
from irimport.rules.formulas.values import NoValueError, as_parameter
from irimport.rules.node_names import NodeNames
from irimport.rules.rule import Rule

Attributes = Mapping[str, IRAttribute]


@attrs.frozen
class _Argument:
    """One argument of the call: a formula, an input, an attribute, or else the default.

    `parameter` is None for an operand.
    """

    name: str
    parameter: Parameter | None
    default: Any
    input: int | None = None
    attribute: str | None = None
    formula: Formula | None = None


class Plan:
    """Raises `RuleError` if `rule` does not fit `definition`, which is None for a custom op.

    Attributes:
        used: The rule's own names (bound parameters, ignored attributes) that this version has.
        names: What the names in each of its formulas stand for.
        otherwise: What imports the nodes that the rule does not apply to, if anything does.
        is_direct: Whether it is a target's rule, or maps onto an op that is not a core op.
    """

    def __init__(self, rule: Rule, definition: IROpDef | None) -> None:
        self.rule = rule
        self.definition = definition
        self.used: set[str | int] = set()
        self.names: dict[Formula, NodeNames] = {}
        self.otherwise: Any = None
        self.is_direct = isinstance(rule.to, Op) and rule.to.tier is Tier.CUSTOM
        self._stored: dict[object, Value] = {}
        self._formals = definition.inputs if definition else None
        self._read_inputs: set[int] = set()
        self._read_attributes: set[str] = set()
        self._rest: int | None = None
        for name in rule.ignore:
            self._ignore(name)
        self._params = [self._plan_parameter(p) for p in rule.signature.parameters.values()]
        self._defaults = {
            argument.name: argument.default
            for argument in self._params
            if argument.input is None
            and argument.default is not REQUIRED
            and not isinstance(argument.default, _SchemaDefault)
        }
        self._operands = self._plan_operands()
        if rule.when is not None:
            self._plan_formula(rule.when)
        for names in self.names.values():  # Now, since an input that is only tested is passed on.
            self._read_inputs |= names.tested
        # Most rules take the inputs as they come, which spares fetching and checking each.
        in_order = all(argument.input == index for index, argument in enumerate(self._operands))
        self._plain_count = len(self._operands) if in_order and self._rest is None else None
        self._kinds = {k: f.kind for k, f in definition.attributes.items()} if definition else {}

    def arguments(
        self, inputs: Sequence[Value | None], attributes: Attributes
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """The operands and parameters to call the rule with, for one node."""
        when = self.rule.when
        if when and (unmet := failing_part(when.tree, self.names[when].of(inputs, attributes))):
            raise NoValueError(f"{self.rule} needs {unmet}")
        is_plain = len(inputs) == self._plain_count and all(inputs)
        operands = inputs if is_plain else self._fetch_operands(inputs, attributes)
        params = self._defaults.copy()
        for argument in self._params:
            if argument.name not in params or argument.attribute in attributes:
                params[argument.name] = self._fetch(argument, inputs, attributes)
        return operands, params

    def check_node(self, present: Sequence[object], attributes: Attributes) -> None:
        """Raise unless the rule reads all that a node has. An absent input is None in `present`."""
        if len(present) != self._plain_count:
            self._check_inputs(present)
        if not attributes:
            return
        if self.definition is None:
            if unread := attributes.keys() - self._read_attributes:
                raise UnsupportedError(
                    f"attribute {quoted(min(unread))} is left unread by {self.rule}: "
                    "read it, or list it under `ignore`"
                )
            return
        kinds = self._kinds
        for name, attribute in attributes.items():
            if attribute.is_newer:
                raise UnsupportedError(
                    f"attribute {quoted(name)}, or its value, is from a newer schema. "
                    "Upgrade irimport"
                )
            if name not in kinds:
                raise InvalidModelError(
                    f"has the unknown attribute {quoted(name)}; version {self.definition.version} "
                    f"of this operator has {', '.join(kinds) or 'none'}"
                )
            if attribute.kind is not kinds[name]:
                raise InvalidModelError(
                    f"attribute {quoted(name)} is {attribute.kind}, not {kinds[name]}"
                )

    def _check_inputs(self, present: Sequence[object]) -> None:
        for index, value in enumerate(present[: self._rest]):
            if value is not None and index not in self._read_inputs:
                if self.definition:
                    raise InvalidModelError(f"has {len(present)} inputs, which is too many")
                raise UnsupportedError(f"input {index} is left unread by {self.rule}")

    def _fetch_operands(self, inputs: Sequence[Value | None], attributes: Attributes) -> list[Any]:
        operands = [self._fetch(argument, inputs, attributes) for argument in self._operands]
        return operands if self._rest is None else [*operands, *inputs[self._rest :]]

    def _fetch(
        self, argument: _Argument, inputs: Sequence[Value | None], attributes: Attributes
    ) -> Any:
        index, parameter = argument.input, argument.parameter
        if argument.formula is not None:
            return self._compute(argument.formula, parameter, inputs, attributes)
        if index is not None and index < len(inputs) and (value := inputs[index]) is not None:
            return value if parameter is None else self._from_input(value, parameter)
        if argument.attribute is not None and argument.attribute in attributes:
            attribute = attributes[argument.attribute]
            return self._convert(attribute.value, attribute.kind, argument)
        if argument.default is REQUIRED:
            what = f"input {index}" if argument.attribute is None else "attribute"
            name = argument.attribute or self._input_name(argument)
            raise InvalidModelError(f"lacks the required {what} {quoted(name)}")
        if isinstance(argument.default, _SchemaDefault):
            return self._convert(argument.default.value, argument.default.kind, argument)
        return argument.default

    def _compute(
        self,
        formula: Formula,
        parameter: Parameter | None,
        inputs: Sequence[Value | None],
        attributes: Attributes,
    ) -> Any:
        try:
            names = self.names[formula].of(inputs, attributes)
            value = evaluate(formula.tree, names, emits=parameter is None)
            if parameter is None:
                return self._as_stored(value) if self.is_direct else value
            if isinstance(value, Value) and parameter.kind is not Kind.BOOL:
                return self._from_input(value, parameter)
            if parameter.kind is Kind.DTYPE and isinstance(value, int):
                value = self.rule.conversions[Kind.INT, Kind.DTYPE](value)
            return as_parameter(value, parameter)
        except NoValueError as error:
            raise NoValueError(f"{self.rule} needs `{formula}`: {error}") from error

    def _as_stored(self, value: Any) -> Any:
        """A weight that is rearranged for a target's op is stored so, once for all its readers."""
        node = value.producer if isinstance(value, Value) else None
        if node is None or node.op not in (ops.transpose, ops.reshape) or node.symbols:
            return value
        weight = self._as_stored(node.inputs[0])
        if weight.initializer is None:
            return value
        key = (weight, node.op, *node.params.values())
        if key not in self._stored:
            self._stored[key] = folded(weight, kernel_of(node.op, node.params), value.tensor_type)
        return self._stored[key]

    def _input_name(self, argument: _Argument) -> str:
        if self._formals and argument.input is not None:
            return self._formals[min(argument.input, len(self._formals) - 1)].name
        return argument.name

    def _from_input(self, value: Value, parameter: Parameter) -> Any:
        if parameter.kind is Kind.DIMS:
            return ops.as_dims(value)
        if parameter.kind is Kind.DIM:
            return ops.as_dim(value)
        if value.constant is None:
            raise UnsupportedError(f"{parameter.name} must be a constant for {self.rule}")
        argument = _Argument(parameter.name, parameter, None)
        return self._convert(Tensor(value.constant), Kind.TENSOR, argument)

    def _convert(self, value: Any, kind: Kind, argument: _Argument) -> Any:
        parameter = argument.parameter
        if parameter is None and kind in (Kind.INT, Kind.FLOAT) and isinstance(self.rule.to, Op):
            return value  # The op gives a number the dtype of the operand beside it.
        convert = self._conversion(kind, parameter)
        if convert is None:
            wanted = parameter.kind if parameter else Kind.TENSOR
            raise InvalidModelError(f"{argument.name} is {kind}, but must be {wanted}")
        try:
            converted = convert(value)
            if parameter is None:
                return ops.weight(converted)
            if converted is None and parameter.kind is Kind.DTYPE and not parameter.nullable:
                raise ValueError(f"{value} names no element type")
            return parameter.check(converted)
        except (ValueError, TypeError) as error:
            raise InvalidModelError(f"has a wrong {argument.name}: {error}") from error

    def _conversion(self, kind: Kind, parameter: Parameter | None) -> Callable[[Any], Any] | None:
        wanted = parameter.kind if parameter else Kind.TENSOR
        return self.rule.conversions.get((kind, wanted), unchanged if kind is wanted else None)

    def _ignore(self, name: str | int) -> None:
        index = self._input_index(name)
        if index is not None:
            self._read_inputs.add(index)
            self.used.add(name)
        if isinstance(name, str) and (not self.definition or name in self.definition.attributes):
            self._read_attributes.add(name)
            self.used.add(name)

    def _input_index(self, which: int | str | None) -> int | None:
        if self._formals is None:
            return which if isinstance(which, int) else None
        if isinstance(which, int):
            fits = which < len(self._formals) or any(f.variadic for f in self._formals)
            return which if fits else None
        return next((i for i, formal in enumerate(self._formals) if formal.name == which), None)

    def _plan_parameter(self, parameter: Parameter) -> _Argument:
        name = parameter.name
        unbound = parameter.default if isinstance(self.rule.to, Op) else Binding(name, None)
        binding = self.rule.bindings.get(name, unbound)
        if binding is REQUIRED:
            raise RuleError(f"{self.rule}: say where parameter {name} comes from")
        if isinstance(binding, Binding):
            return self._plan_binding(name, binding, parameter, parameter.default)
        try:
            if isinstance(binding, Formula):
                check_plain(binding.tree)
                self._read_inputs |= self._plan_formula(binding).taken
                return _Argument(name, parameter, REQUIRED, formula=binding)
            return _Argument(name, parameter, parameter.check(binding))
        except (ValueError, TypeError, RuleError) as error:
            raise RuleError(f"{self.rule}: {name} must be {parameter.kind}: {error}") from error

    def _plan_formula(self, formula: Formula) -> NodeNames:
        names = self.names[formula] = NodeNames(formula, self.definition)
        self._read_attributes |= names.attributes
        return names

    def _plan_operands(self) -> list[_Argument]:
        """Operands that are not bound take the remaining inputs in order."""
        rule, planned = self.rule, {}
        for formal in rule.signature.operands:
            binding = rule.bindings.get(formal.name)
            if isinstance(binding, Formula):
                self._read_inputs |= self._plan_formula(binding).taken
                planned[formal.name] = _Argument(formal.name, None, REQUIRED, formula=binding)
            elif formal.name in rule.bindings:
                default = None if formal.optional else REQUIRED
                planned[formal.name] = (
                    self._plan_binding(formal.name, binding, None, default)
                    if isinstance(binding, Binding)
                    else _Argument(formal.name, None, binding)
                )
        index = 0
        for formal in rule.signature.operands:
            while index in self._read_inputs:
                index += 1
            if formal.variadic:
                self._rest = index
            elif formal.name not in planned:
                # What is an input today may have been an attribute in an older version.
                old = self.definition and formal.name in self.definition.attributes
                binding = Binding(formal.name if old else None, index)
                default = None if formal.optional else REQUIRED
                planned[formal.name] = self._plan_binding(formal.name, binding, None, default)
        return [planned[f.name] for f in rule.signature.operands if not f.variadic]

    def _plan_binding(
        self, name: str, binding: Binding, parameter: Parameter | None, fallback: Any
    ) -> _Argument:
        default = fallback if binding.default is REQUIRED else binding.default
        index, attribute = self._input_index(binding.input), binding.attribute
        if binding.input is None and self.definition and attribute in self.definition.attributes:
            index = self._input_index(attribute)  # The schema may offer one thing in both ways.
        kind = Kind.TENSOR if index is not None else None
        if self.definition is not None:
            formal = self.definition.attributes.get(attribute or "")
            if formal is None:
                attribute = None
            else:
                kind = formal.kind
                if formal.default is not None:
                    default = _SchemaDefault(formal.default, kind)
                elif formal.required:
                    default = REQUIRED
        if kind is not None and self._conversion(kind, parameter) is None:
            wanted = parameter.kind if parameter else Kind.TENSOR
            raise RuleError(f"{self.rule}: {name} is {wanted}, which cannot be made from {kind}")
        if index is not None:
            self._read_inputs.add(index)
        if attribute is not None:
            self._read_attributes.add(attribute)
        if index is not None or attribute is not None:
            self.used.add(name)
        elif default is REQUIRED:
            raise RuleError(f"{self.rule}: {self._lacks(binding)}")
        return _Argument(name, parameter, default, index, attribute)

    def _lacks(self, binding: Binding) -> str:
        if self.definition is None:
            return f"the operator has no schema, so give the position of input {binding.input}"
        version = f"version {self.definition.version}"
        if binding.attribute is None:
            return f"{version} has no input {binding.input}"
        hint = suggestion(binding.attribute, self.definition.attributes)
        return f"{version} has no attribute {binding.attribute}{hint}"

    def check_all_is_read(self) -> None:
        """Raise `RuleError` if the schema has something that the rule neither reads nor ignores."""
        if self.definition is None:
            return
        formals = self.definition.attributes.values()
        unread = [f.name for f in formals if f.name not in self._read_attributes and not f.advisory]
        for index, formal in enumerate(self.definition.inputs[: self._rest]):
            if index not in self._read_inputs:
                unread.append(formal.name)
        if unread:
            raise RuleError(
                f"{self.rule} leaves {', '.join(unread)} of version {self.definition.version} "
                "unread: read each, test it in `when`, list it under `ignore`, or narrow `since` "
                "and `until`"
            )


@attrs.frozen
class _SchemaDefault:
    """A default that is still of the attribute's kind."""

    value: Any
    kind: Kind
