"""Writes docs/reference/api.md from the docstrings, and the pages of fields from the nodes.

    python docs/reference.py

A function with no example in its docstring gets its first use in the manual.
"""

import ast
import dataclasses
import functools
import inspect
import pkgutil
import re
import textwrap
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import icljax
from icljax.core import Node, Range, kind_of, registered
from icljax.core.nodes import field_types
from icljax.experiments import Experiment
from icljax.experiments.contrasts import Contrast
from icljax.learners import Adapter
from icljax.models import Encoding, Mixer
from icljax.tasks import Shift
from icljax.training import Objective, Train

DOCS = Path(__file__).parent
NOTE = "<!-- Made by docs/reference.py. Edit the docstrings, and run it again. -->"

# By section: the functions, and after a colon the members of a class.
API = {
    "Training and running": """train evaluate load run stored audit check listing sweep node
        register registered adapt learners.sized learners.count_parameters tasks.from_arrays
        runtime.connect runtime.use_cpu_cores""",
    "A trained model": """runs.Trained:predict,predict_distribution,roll_forward,generate,adapt,
        save,activations,patched,at""",
    "Results": """reporting.Results:rows,to_frame,difference,plot,to_latex
        reporting.Report:to_frame,plot,to_latex reporting.render
        evaluation.Scores:of,mean,late,last,select,to_xarray""",
    "Scoring and claims": """evaluation.score evaluation.seed_keys evaluation.compare
        evaluation.curves evaluation.references evaluation.agreement evaluation.regions
        evaluation.implied_weights evaluation.estimate evaluation.positive evaluation.reaches
        evaluation.no_worse evaluation.within evaluation.judge""",
    "Looking inside": """analysis.activations analysis.ablated analysis.head_scores analysis.probe
        analysis.read_outs analysis.order_sensitivity""",
    "Plots": """reporting.plot_attention reporting.plot_probes reporting.plot_history
        reporting.plot_agreement reporting.plot_regions reporting.plot_implied_weights
        reporting.lines""",
    "Tables, images and text": """tables.Classifier:fit,predict,predict_proba
        tables.Regressor:fit,predict,predict_distribution,predict_interval tables.read_csv
        images.classify images.embed language.read_examples language.prompted""",
    "Kernels": """kernels.attention kernels.selective_scan kernels.long_convolution
        kernels.linear_attention kernels.delta_rule kernels.backends.pallas_runs""",
    "Constructions": """learners.construct_gradient_step learners.construct_matchnet
        learners.construct_protonet learners.construct_amortized""",
}
# By page: its title, and the nodes that it starts from. A node goes on its first page.
FIELDS: dict[str, tuple[str, tuple[type[Node], ...]]] = {
    "tasks": ("Tasks and shifts", (icljax.Task, Shift)),
    "models": ("Models and learners", (icljax.Learner, Mixer, Encoding, Adapter)),
    "training": (
        "Training and scoring",
        (Train, Objective, icljax.evaluation.conditions.Condition),
    ),
    "experiments": ("Experiments", (Experiment, Contrast)),
}


def _parts(docstring: str) -> tuple[str, str, dict[str, str]]:
    """A docstring's prose, its example, and what it says of each argument or attribute."""
    body, _, listed = re.split(r"\n(Args|Attributes):\n|\Z", docstring, maxsplit=1)
    entries = re.findall(r"^  (\S+): (.*(?:\n    .*)*)", listed, re.MULTILINE)
    paragraphs = body.strip().split("\n\n")
    example = "\n\n".join(p for p in paragraphs if p.startswith(">>>"))
    prose = "\n\n".join(p for p in paragraphs if not p.startswith(">>>"))
    return (
        _escaped(prose),
        example,
        {k.lstrip("*"): _escaped(" ".join(v.split())) for k, v in entries},
    )


def _escaped(text: str) -> str:
    """Mathematics outside backticks must not be read as markup."""
    return re.sub(r"(`[^`]*`)|[|*<\[]", lambda found: found[1] or f"\\{found[0]}", text).replace(
        "\\<", "&lt;"
    )


def _table(headings: str, rows: list[list[str]]) -> str:
    lines = [headings.split(), ["---"] * len(headings.split()), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


@functools.cache
def _statements() -> list[tuple[Path, str]]:
    """Each simple statement and decorator in the manual's code, with its page."""
    found = []
    for page in [DOCS / "tutorial.md", *sorted(DOCS.glob("*/*.md"))]:
        text = page.read_text("utf-8")
        for code in re.findall(r"```py(?:thon)?\n(.*?)```", text * (NOTE not in text), re.DOTALL):
            for node in ast.walk(ast.parse(code)):
                if isinstance(node, ast.stmt) and not hasattr(node, "body"):
                    source = ast.get_source_segment(code, node, padded=True) or ""
                    found.append((page, textwrap.dedent(source)))
                for decorator in getattr(node, "decorator_list", ()):
                    found.append((page, f"@{ast.get_source_segment(code, decorator)}"))
    return found


def _used(name: str, owner: str) -> str:
    """The manual's shortest statement that calls a function, or a method of an `owner`."""
    receiver = r"(?:icljax(?:\.\w+)*\.)?"
    if owner:
        receiver = rf"{'(?:model|lorenz)' if owner == 'Trained' else owner.lower()}\."
    pattern = re.compile(rf"(?<![\w.]){receiver}{name}\(")
    uses = [(len(text), text, page) for page, text in _statements() if pattern.search(text)]
    if not uses:
        raise SystemExit(f"{owner} {name} has no example. Add one to its docstring or the manual.")
    _, text, page = min(uses)
    title = page.read_text("utf-8").partition("\n")[0].lstrip("# ")
    return f"```py\n{text}\n```\n\nFrom [{title}](../{page.relative_to(DOCS).as_posix()})."


def _function(path: str, function: Any, owner: str = "") -> Iterator[str]:
    prose, example, meanings = _parts(inspect.getdoc(function) or "")
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    plain = [p.replace(annotation=p.empty, default=_Shown.of(p.default)) for p in parameters]
    yield f"{'####' if owner else '###'} {path}"
    call = textwrap.fill(f"{path}{inspect.Signature(plain)}", 88, subsequent_indent="    ")
    yield f"```text\n{call}\n```"
    yield prose
    yield _table("Argument Meaning", [[f"`{name}`", text] for name, text in meanings.items()])
    yield f"```pycon\n{example}\n```" if example else _used(path.rpartition(".")[2], owner)


def api() -> Iterator[str]:
    """The paragraphs of the page of functions."""
    yield "# Functions"
    yield "Bad input raises `icljax.InputError`, which names the argument and the fix."
    for section, names in API.items():
        yield f"## {section}"
        for entry in re.sub(r",\s+", ",", names).split():
            path, _, members = f"icljax.{entry}".partition(":")
            value = pkgutil.resolve_name(path)
            if not members:
                yield from _function(path, value)
                continue
            prose, _, meanings = _parts(inspect.getdoc(value) or "")
            for name, member in vars(value).items():
                if isinstance(member, property | functools.cached_property) and name[0] != "_":
                    meanings[name] = _escaped(" ".join((member.__doc__ or "").split()))
            yield from (f"### {path}", prose)
            yield _table("Attribute Meaning", [[f"`{k}`", v] for k, v in meanings.items() if v])
            for name in members.split(","):
                yield from _function(
                    f"{value.__name__}.{name}", getattr(value, name), value.__name__
                )


class _Shown(str):
    """A default as a config would write it."""

    __repr__ = str.__str__

    @classmethod
    def of(cls, value: Any) -> Any:
        if isinstance(value, Node):
            defaults = {f.name: f.default for f in dataclasses.fields(value) if f.init}
            changed = (
                f"{k}={cls.of(v)}" for k, d in defaults.items() if (v := vars(value)[k]) != d
            )
            return cls(f"{type(value).__name__}({', '.join(changed)})")
        if isinstance(value, tuple):
            return cls(f"({', '.join(map(cls.of, value))}{',' * (len(value) == 1)})")
        empty = value is inspect.Parameter.empty
        return value if empty else cls(getattr(value, "__name__", None) or repr(value))


def _own_fields(cls: type[Node]) -> list[dataclasses.Field[Any]]:
    own = inspect.get_annotations(cls)
    return [
        f for f in dataclasses.fields(cls) if f.init and f.name in own and f.name not in cls.given
    ]  # type: ignore[arg-type]


def _nodes_in(hint: Any) -> Iterator[type[Node]]:
    if isinstance(hint, type) and issubclass(hint, Node):
        yield hint
    for inner in typing.get_args(hint):
        yield from _nodes_in(inner)


def _bases(cls: type[Node]) -> list[type[Node]]:
    return [
        base
        for base in cls.__mro__[1:]
        if issubclass(base, Node) and base is not Node and _own_fields(base)
    ]


@functools.cache
def _pages() -> dict[type[Node], str]:
    """Every node that a config can hold, in the order in which they are shown, with its page."""
    pages: dict[type[Node], str] = {}
    roots = {
        root.family: page for page, (_, roots) in FIELDS.items() for root in roots if root.family
    }

    def add(cls: type[Node], page: str) -> None:
        if cls not in pages and (not cls.family or roots.get(cls.family, page) == page):
            for base in reversed(_bases(cls)):
                add(base, page)
            pages[cls] = page
            for field in _own_fields(cls):
                for inner in _nodes_in(field_types(cls)[field.name]):
                    for each in () if inner.family in roots else (inner, *_kinds(inner)):
                        add(each, page)

    for page, (_, families) in FIELDS.items():
        for root in families:
            for cls in (root, *_kinds(root)):
                add(cls, page)
    for cls in (icljax.evaluation.Prompts, icljax.evaluation.Domains):
        add(cls, "training")
    return pages


def _kinds(root: type[Node]) -> list[type[Node]]:
    kinds = registered(root).values() if root.family else ()
    return [cls for cls in kinds if cls.__module__.startswith("icljax.")]


def _link(cls: type[Node]) -> str:
    name = cls.__name__
    return f"[{name}]({_pages()[cls]}.md#{name.lower()})" if cls in _pages() else name


def _type(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        bounds = [each for each in arguments if isinstance(each, Range)]
        words = ", ".join([_type(arguments[0]), *map(str, bounds)])
        return re.sub(r"at least (\S+) and at most", r"\1 to", words)
    if origin is typing.Literal:
        return ", ".join(f"`{each}`" for each in arguments)
    if origin in (typing.Union, types.UnionType):
        return "; or ".join(map(_type, arguments))
    if origin is tuple:
        return f"tuple of {_type(arguments[0])}" if ... in arguments else "tuple"
    if isinstance(hint, type) and issubclass(hint, Node):
        return _link(hint)
    return "None" if hint is type(None) else getattr(origin or hint, "__name__", "any")


def _node(cls: type[Node]) -> Iterator[str]:
    prose, _, meanings = _parts(inspect.cleandoc(cls.__doc__ or ""))
    for base in _bases(cls):
        meanings = _parts(inspect.cleandoc(base.__doc__ or ""))[2] | meanings
    yield f"## {cls.__name__}"
    facts = [f"Kind: `{kind_of(cls)}`."] if "_kind" in vars(cls) else []
    if bases := _bases(cls):
        facts.append(f"It also has the fields of {', '.join(map(_link, bases))}.")
    yield from (prose * (not prose.startswith(f"{cls.__name__}(")), " ".join(facts))
    rows = [
        [
            f"`{field.name}`",
            "" if field.default is dataclasses.MISSING else f"`{_Shown.of(field.default)}`",
            _type(field_types(cls)[field.name]),
            meanings.get(field.name, ""),
        ]
        for field in _own_fields(cls)
    ]
    yield _table("Field Default Values Meaning", rows)


def pages() -> dict[Path, str]:
    """The text of each generated page."""
    made = {"api": list(api())}
    for page, (title, _) in FIELDS.items():
        classes = (cls for cls, home in _pages().items() if home == page)
        intro = "A preset changes some of these defaults. A report's `config.json` has every value."
        made[page] = [f"# {title}", intro, *(part for cls in classes for part in _node(cls))]
    return {
        DOCS / "reference" / f"{name}.md": "\n\n".join(filter(None, [title, NOTE, *rest])) + "\n"
        for name, (title, *rest) in made.items()
    }


if __name__ == "__main__":
    for file, content in pages().items():
        file.write_text(content, "utf-8")
