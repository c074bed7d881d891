"""The arguments and options that several commands share."""

import contextlib
import functools
import inspect
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from irimport.api.extensions import passes_of, rule_sets
from irimport.api.load import check_not_folder
from irimport.cli.inputs import read_array
from irimport.ir.errors import InputError
from irimport.ir.quotes import quoted
from irimport.passes.pipeline import DEFAULT_PASSES, default_passes, find_passes

T = TypeVar("T")


def _model_file(path: Path) -> Path:
    check_not_folder(path)  # Before a command derives a name from it: "." has none.
    return path


ModelPath = Annotated[
    Path,
    typer.Argument(
        metavar="MODEL",
        help="An .onnx, .tflite or .irm file, or hf://owner/repo/path.",
        callback=_model_file,
    ),
]
TargetName = Annotated[
    str | None,
    typer.Option(
        "--target",
        metavar="T",
        help="numpy, primitives, torch, torch.nn, an installed plug-in, or a .toml or .py file.",
    ),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--inputs",
        metavar="[NAME=]FILE",
        help="Arrays: .npz, .npy, .pb, .json or a test_data_set folder. May be repeated.",
    ),
]
ExternalData = Annotated[
    bool, typer.Option("--external-data", help="Put the weights in a file beside the model.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")]
RuleFiles = Annotated[
    list[Path] | None,
    typer.Option("--rules", metavar="FILE", help="Rules of your own, as .py or .toml."),
]
Dims = Annotated[
    list[str] | None,
    typer.Option(
        "--dim",
        metavar="NAME=SIZE",
        help="Fix a named dimension, or rename it. With ?, its axes may differ in size.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", metavar="INPUT=1,3,h,?", help="An input's sizes or names; ? leaves one as it is."
    ),
]
Values = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="INPUT=VALUE", help="Fix an input to a value, a list or an .npy file."
    ),
]
AsInputs = Annotated[
    list[str] | None,
    typer.Option("--as-input", metavar="INITIALIZER", help="Make an initializer an input."),
]
SignatureName = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Use one of the file's signatures, not its main graph."),
]
SkippedPasses = Annotated[
    list[str] | None,
    typer.Option(
        "--skip-pass", metavar="PASS", help=f"Leave out one of {', '.join(DEFAULT_PASSES)}."
    ),
]
Passes = Annotated[
    list[str] | None,
    typer.Option(
        "--pass",
        metavar="PASS[:KEY=VALUE,...]",
        help="Also run a pass: installed, or from --rules.",
    ),
]


def with_conversion_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of converting. Its parameter `options` gets them as keywords."""
    own = dict(inspect.signature(command, eval_str=True).parameters)
    shared = inspect.signature(_conversion_options, eval_str=True).parameters
    del own["options"]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        options = _conversion_options(**{name: given.pop(name) for name in shared})
        command(options=options, **given)

    formals = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own.values(), *shared.values())]
    run.__signature__ = inspect.Signature(formals)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in formals}
    return run


def _conversion_options(
    rules: RuleFiles = None,
    dims: Dims = None,
    shapes: Shapes = None,
    skip: SkippedPasses = None,
    passes: Passes = None,
    values: Values = None,
    as_inputs: AsInputs = None,
    signature: SignatureName = None,
) -> dict[str, Any]:
    """The keywords of `convert` that the shared options stand for."""
    sets = rule_sets(rules or ())
    with usage_of("--skip-pass"):
        default_passes(skip or ())
    with usage_of("--pass"):
        found = find_passes(passes or (), passes_of(sets))
    return {
        **pinned_sizes(dims, shapes),
        "values": {
            name: _value(text)
            for name, text in _assignments(values, str, "--set", "use_cache=true").items()
        },
        "as_inputs": as_inputs or (),
        "skip": skip or (),
        "passes": found,
        "signature": signature,
        "rules": sets,
    }


def pinned_sizes(dims: Dims, shapes: Shapes) -> dict[str, Any]:
    """The keywords of `convert` that `--dim` and `--shape` stand for."""
    return {
        "dims": _assignments(dims, _dimension, "--dim", "batch=1"),
        "shapes": _assignments(shapes, _shape, "--shape", "x=1,3,height,?"),
    }


@contextlib.contextmanager
def usage_of(flag: str) -> Iterator[None]:
    """Report an `InputError` as wrong usage of `flag`."""
    try:
        yield
    except InputError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from error


def _assignments(
    texts: list[str] | None, parse: Callable[[str], T], flag: str, example: str
) -> dict[str, T]:
    assigned: dict[str, T] = {}
    for text in texts or ():
        name, _, right = text.rpartition("=")  # A model's names may hold "=" themselves.
        try:
            if not name:
                raise ValueError("it names nothing")
            value = parse(right)
            if assigned.setdefault(name, value) != value:
                raise ValueError(f"{quoted(name)} is given twice")
        except ValueError as error:
            problem = f"{quoted(text)}: {error}. Write it like {example}"
            raise typer.BadParameter(problem, param_hint=flag) from error
    return assigned


def _value(text: str) -> Any:
    """What JSON makes of `text`, with or without the brackets of a list; else the text itself."""
    if text.lower().endswith(".npy"):
        return read_array(Path(text))
    for form in (text, f"[{text}]"):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(form) if text else text
    with contextlib.suppress(ValueError):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def _dimension(text: str) -> int | str | None:
    text = text.strip()
    if text == "?":
        return None
    if not (text.isdecimal() or text.isidentifier()):
        raise ValueError(f"{quoted(text)} is neither a size nor a name")
    return int(text) if text.isdecimal() else text


def _shape(text: str) -> list[int | str | None]:
    return list(map(_dimension, text.split(","))) if text else []
