"""public_api.txt lists the public names and signatures, so that none changes by accident.

After a change on purpose: `python -m tests.test_public_api`. A break also goes in CHANGELOG.md.
"""

import enum
import inspect
from pathlib import Path

import typer

import irimport
from irimport import backend, cli, dims, kit, modules, ops, patterns, queries, testing

RECORD = Path(__file__).with_name("public_api.txt")

# Members that other modules of the package need, and that are promised to nobody else.
INTERNAL = {
    "Expr": {"atom", "complexity", "high", "key", "low", "terms"},
    "Expression": {
        "admits",
        "allows",
        "allows_operands",
        "is_possible",
        "matches",
        "names",
        "roots",
    },
    "Op": {"content", "replaying", "simplification"},
    "Rebuilder": {"inline", "input", "type_of"},
    "Value": {"symbolic"},
}


def parameters(function):
    """One line for each, so that a further optional parameter only adds a line."""
    for position, formal in enumerate(inspect.signature(function).parameters.values()):
        place = {formal.KEYWORD_ONLY: "keyword", formal.VAR_KEYWORD: "**"}.get(
            formal.kind, position
        )
        default = formal.default
        plain = isinstance(default, int | float | str | tuple | None | enum.Enum)
        suffix = "" if default is formal.empty else f"={default!r}" if plain else "=..."
        yield f"({place}: {'*' * (formal.kind is formal.VAR_POSITIONAL)}{formal.name}{suffix})"


def describe(path, thing):
    yield path
    if isinstance(thing, ops.Op):
        yield from (
            f"{path}({position}: {formal.name})" for position, formal in enumerate(thing.inputs)
        )
        for formal in thing.attributes.values():
            default = "" if formal.required else f"={formal.default!r}"
            yield f"{path}(keyword: {formal.name}: {formal.kind}{default})"
    elif inspect.isfunction(thing):
        yield from (path + line for line in parameters(thing))
    elif inspect.isclass(thing) and thing.__module__.startswith("irimport"):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("irimport")]
        if inspect.isfunction(thing.__init__) and not issubclass(thing, enum.Enum):
            yield from (path + line for line in parameters(thing))
        names = {name for base in ours for name in vars(base) if name[0] != "_"}
        for name in sorted(names - INTERNAL.get(thing.__name__, set())):
            member = inspect.getattr_static(thing, name)
            yield from describe(f"{path}.{name}", member if inspect.isfunction(member) else None)


def public_api():
    for module in (irimport, backend, dims, kit, modules, patterns, queries, testing):
        prefix = module.__name__.rpartition(".")[2]
        for name in module.__all__:
            yield from describe(f"{prefix}.{name}", getattr(module, name))
    for name, thing in vars(ops).items():
        if name[0] != "_" and not inspect.ismodule(thing):
            yield from describe(f"ops.{name}", thing)
    for name, command in typer.main.get_command(cli.app).commands.items():
        yield from (
            f"$ irimport {name} {flag}" for option in command.params for flag in option.opts
        )


def test_the_public_api_is_the_recorded_one():
    assert sorted(set(public_api())) == RECORD.read_text().splitlines()


if __name__ == "__main__":
    RECORD.write_text("\n".join(sorted(set(public_api()))) + "\n")
