"""A set of rules for one source format."""

from __future__ import annotations

import copy
import difflib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import attrs

from irimport.core.annotations import ANNOTATIONS, Annotations, read_signature
from irimport.core.op import AnyOp, Op
from irimport.core.signature import Signature
from irimport.ir import IROpDef, IRTensor, Kind, OperandDef, SourceFormat
from irimport.ir.errors import RuleError
from irimport.ir.quotes import suggestion
from irimport.plugins import DEFAULT_FORMAT, Named, source_format
from irimport.rules.bindings import Binding
from irimport.rules.context import NodeContext, Subgraph
from irimport.rules.conversions import standard_conversions
from irimport.rules.formulas.syntax import Formula, check_plain, names_in, parse
from irimport.rules.hooks import Hook, Moment
from irimport.rules.plan import Plan
from irimport.rules.rule import Rule, SameAs

F = TypeVar("F", bound=Callable[..., Any])


def _context(context: NodeContext) -> NodeContext:
    """Marks the parameter that takes the node's context, and not an attribute."""
    return context


_RULE_ANNOTATIONS: Annotations = {
    **ANNOTATIONS,
    IRTensor: (Kind.TENSOR, lambda tensor: tensor),
    Sequence[IRTensor]: (Kind.TENSORS, tuple),
    Subgraph: (Kind.GRAPH, lambda graph: graph),
    Sequence[Subgraph]: (Kind.GRAPHS, tuple),
    NodeContext: (Kind.GRAPH, _context),
}


def _signature_of(to: Callable[..., Any] | SameAs) -> Signature:
    if isinstance(to, SameAs):
        return Signature((OperandDef("inputs", variadic=True),), {})
    return to.signature if isinstance(to, Op) else read_signature(to, _RULE_ANNOTATIONS)


def _condition(text: str, subject: str) -> Formula:
    try:
        condition = text if isinstance(text, Formula) else parse(text)
        check_plain(condition.tree)
    except RuleError as error:
        raise RuleError(f"{subject}, when: {error}") from error
    return condition


def _check_names(rule: Rule, plans: Sequence[Plan]) -> None:
    """Each name in a formula must be something in at least one version."""
    known = {name for plan in plans for names in plan.names.values() for name in names.known}
    schemas = [plan.definition for plan in plans if plan.definition]
    offered = [name for s in schemas for name in (*s.attributes, *(f.name for f in s.inputs))]
    for key, each in (*rule.bindings.items(), ("when", rule.when)):
        if isinstance(each, Formula) and (unknown := names_in(each.tree) - known):
            name = min(unknown)
            hint = suggestion(name, offered, 16)
            raise RuleError(f"{rule}, {key}: no version of the operator has {name}{hint}")


class RuleSet:
    """Rules by domain, op type and version. Each is checked as it is added.

    Args:
        format: The source format whose operators the rules are for, or its name.
        written_for: The newest opset of each domain that the rules were written against. A rule
            without `until` ends there, so that it is never taken for a later version's meaning.
            Where the installed schemas end earlier, a rule for what they lack is left out.
    """

    def __init__(
        self,
        format: str | SourceFormat = DEFAULT_FORMAT,
        *,
        written_for: Mapping[str, int] | None = None,
    ) -> None:
        self.format = source_format(format)
        self.written_for = dict(written_for or {})
        self.hooks: list[Hook] = []
        self._plugins: list[Named] = []  # Those of the file that the set was read from.
        self._rules: dict[tuple[str, str], list[Rule]] = {}
        self._conversions = dict(standard_conversions(self.format))

    def __iter__(self) -> Iterator[Rule]:
        return (rule for rules in self._rules.values() for rule in rules)

    def find(self, domain: str, op_type: str, version: int) -> Rule | None:
        """The first rule for one version of an operator."""
        return next(iter(self._covering(domain, op_type, version)), None)

    def _covering(self, domain: str, op_type: str, version: int) -> list[Rule]:
        """The rules for one version, in order. Only the last may be for all nodes."""
        found: list[Rule] = []
        for rule in self._rules.get((domain, op_type), ()):
            if rule.covers(version) and (not found or found[-1].partial):
                found.append(rule)
        return found

    def map(
        self,
        operator: str,
        /,
        *,
        to: AnyOp,
        since: int = 1,
        until: int | None = None,
        ignore: Iterable[str | int] = (),
        override: bool = False,
        schemaless: bool = False,
        when: str | None = None,
        partial: bool = False,
        **bindings: Any,
    ) -> Rule:
        """Add a declarative rule, by which one node becomes one op.

        Args:
            operator: An op type, or "domain::OpType".
            to: The op.
            since: The first version of the operator that the rule is for.
            until: The last one.
            ignore: The attributes and inputs that cannot change the result.
            override: Whether the rule is meant to replace a built-in one.
            schemaless: Whether the operator has no schema at these opsets, in a standard domain.
            when: A formula, such as "alpha == 1". Other nodes fall through to the next rule.
            partial: Whether the rule is for only some nodes, although it has no `when`.
            **bindings: For each parameter of the op, `attr(...)`, `operand(...)`,
                `attr_or_input(...)`, `formula(...)` or a fixed value. Operands can be bound in
                the same way, and those that are not take the remaining inputs in order.
        """
        caller = sys._getframe(1)
        location = f"{caller.f_code.co_filename}:{caller.f_lineno}"
        if not isinstance(to, Op):
            raise RuleError(
                f"{location}: the rule for {operator} maps to {to!r}, which is not an op"
            )
        options = since, until, ignore, override, schemaless, when, partial
        return self._add(operator, to, bindings, location, *options)

    def lower(
        self,
        operator: str,
        /,
        *,
        since: int = 1,
        until: int | None = None,
        ignore: Iterable[str | int] = (),
        override: bool = False,
        schemaless: bool = False,
        when: str | None = None,
        partial: bool = False,
    ) -> Callable[[F], F]:
        """A decorator that adds a function rule. The arguments are those of `map`.

        The function takes the inputs by position and the attributes by keyword, each converted as
        its annotation says. In a version where an input was still an attribute of the same name,
        it arrives as a constant. It returns the output, or a sequence of them. For a node that it
        does not apply to, it returns `NotImplemented` or raises `UnsupportedError`.
        """
        options = since, until, ignore, override, schemaless, when, partial

        def register(function: F) -> F:
            code = inspect.unwrap(function).__code__
            location = f"{code.co_filename}:{code.co_firstlineno}"
            self._add(operator, function, {}, location, *options)
            return function

        return register

    def same_as(
        self,
        operator: str,
        other: str,
        /,
        *,
        opset: int | None = None,
        since: int = 1,
        until: int | None = None,
        override: bool = False,
    ) -> Rule:
        """Add a rule by which the nodes of `operator` are imported as those of `other` are.

        `opset` is the version of the domain of `other`; by default, the one that the model has.
        The other arguments are those of `map`.
        """
        caller = sys._getframe(1)
        location = f"{caller.f_code.co_filename}:{caller.f_lineno}"
        return self._add(operator, SameAs(other, opset), {}, location, since, until, (), override)

    def before(self, operator: str | None = None, *, name: str | None = None) -> Callable[[F], F]:
        """A decorator that adds a hook, called with a node and its inputs before its rule is.

        The hook is for the nodes of `operator` whose name matches the glob `name`. It may emit
        ops, and returns other inputs or None.
        """
        return self._hook("before", operator, name)

    def after(self, operator: str | None = None, *, name: str | None = None) -> Callable[[F], F]:
        """Like `before`, but the hook gets the node's outputs, and may return other ones."""
        return self._hook("after", operator, name)

    def add_conversion(self, source: Kind, target: Kind, convert: Callable[[Any], Any]) -> None:
        """Let this set's rules make a parameter of kind `target` from an attribute of `source`."""
        self._conversions[source, target] = convert

    def merged(self, *others: RuleSet) -> RuleSet:
        """A new set with the rules of this one and of `others`. No two may cover one version."""
        merged = copy.copy(self)
        merged._rules, merged._conversions, merged.hooks = {}, dict(self._conversions), []
        merged._plugins = [each for rules in (self, *others) for each in rules._plugins]
        for rules in (self, *others):
            if rules.format.name != self.format.name:
                raise RuleError(f"rules for {rules.format.name} and {self.format.name} do not mix")
            merged.hooks += rules.hooks
            for rule in rules:
                merged._insert(rule)
        return merged

    def _hook(self, moment: Moment, operator: str | None, name: str | None) -> Callable[[F], F]:
        if operator is not None:
            self._definitions(operator, f"the hook for {operator}")

        def register(function: F) -> F:
            self.hooks.append(Hook(moment, operator, name, function))
            return function

        return register

    def _add(
        self,
        operator: str,
        to: Callable[..., Any] | SameAs,
        bindings: Mapping[str, Any],
        location: str,
        since: int = 1,
        until: int | None = None,
        ignore: Iterable[str | int] = (),
        override: bool = False,
        schemaless: bool = False,
        when: str | None = None,
        partial: bool = False,
    ) -> Rule:
        domain, _, op_type = operator.rpartition("::")
        signature = _signature_of(to)
        parameters = {n: p for n, p in signature.parameters.items() if p.canonical is not _context}
        rule = Rule(
            domain=domain,
            op_type=op_type,
            since=since,
            until=self.written_for.get(domain) if until is None else until,
            to=to,
            signature=attrs.evolve(signature, parameters=parameters),
            bindings=bindings,
            context=next(iter(signature.parameters.keys() - parameters.keys()), None),
            ignore=frozenset([ignore] if isinstance(ignore, str) else ignore),
            override=override,
            schemaless=schemaless,
            conversions=self._conversions,
            location=location,
            when=None if when is None else _condition(when, f"{location}: the rule for {operator}"),
            partial=partial or when is not None,
        )
        if not self._is_ahead(rule):
            self._check(rule)
            self._insert(rule)
        return rule

    def _lags(self, domain: str) -> bool:
        """Whether the installed schemas end before the opset that the rules were written for."""
        newest = self.format.newest_opset(domain)
        return newest is not None and newest < self.written_for.get(domain, 0)

    def _is_ahead(self, rule: Rule) -> bool:
        """Whether `rule` is only for versions that have no schema yet, and so for no model."""
        if rule.schemaless or not self._lags(rule.domain):
            return False
        definitions = self.format.definitions(rule.domain, rule.op_type)
        return not any(rule.covers(definition.version) for definition in definitions)

    def _definitions(self, operator: str, subject: object) -> Sequence[IROpDef]:
        """The schemas of an operator. A standard domain must have some, or the name is mistyped."""
        domain, _, op_type = operator.rpartition("::")
        definitions = self.format.definitions(domain, op_type)
        if not definitions and self.format.newest_opset(domain):
            known = [name for its_domain, name in self.format.operators() if its_domain == domain]
            close = difflib.get_close_matches(op_type, known, n=1)
            hint = f"did you mean {close[0]}?" if close else 'name a custom one as "domain::OpType"'
            raise RuleError(f"{subject}: {self.format.name} has no such operator; {hint}")
        return definitions

    def _check(self, rule: Rule) -> None:
        if isinstance(rule.to, SameAs):  # The other operator's own rule checks each node.
            if not rule.schemaless:
                self._definitions(rule.operator, rule)
            self._definitions(rule.to.operator, rule)
            return
        signature = rule.signature
        names = [*signature.parameters, *(f.name for f in signature.operands if not f.variadic)]
        if unknown := rule.bindings.keys() - names:
            raise RuleError(f"{rule}: the op has no {min(unknown)}, only {', '.join(names)}")
        definitions = () if rule.schemaless else self._definitions(rule.operator, rule)
        covered = [definition for definition in definitions if rule.covers(definition.version)]
        if definitions and not covered:
            versions = ", ".join(str(definition.version) for definition in definitions)
            raise RuleError(f"{rule} covers none of the operator's versions: {versions}")
        plans = [Plan(rule, definition) for definition in covered] or [Plan(rule, None)]
        bound = {name for name, binding in rule.bindings.items() if isinstance(binding, Binding)}
        if not isinstance(rule.to, Op):
            bound |= signature.parameters.keys()
        stray = (bound | rule.ignore).difference(*(plan.used for plan in plans))
        if not self._lags(rule.domain):
            _check_names(rule, plans)
            if stray:
                lacking = min(map(str, stray))
                raise RuleError(f"{rule}: no version of the operator provides {lacking}")
        for plan in plans:
            plan.check_all_is_read()

    def _insert(self, rule: Rule) -> None:
        rules = self._rules.setdefault((rule.domain, rule.op_type), [])
        for other in rules:
            version = max(rule.since, other.since)
            if rule.schemaless != other.schemaless:  # The one with a schema begins where that does.
                schemas = self.format.definitions(rule.domain, rule.op_type)
                version = max([version, *(schema.version for schema in schemas[:1])])
            if rule.covers(version) and other.covers(version) and not other.partial:
                raise RuleError(
                    f"{rule} and {other} both cover version {version}. If the earlier is for only "
                    "some nodes, give it `when`, or `partial=True`"
                )
        rules.insert(
            sum(each.schemaless for each in rules) if rule.schemaless else len(rules), rule
        )
