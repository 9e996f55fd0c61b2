"""A hash of a user's Python code, and of all the code and data that it names.

It is taken from syntax trees, so it survives comments, formatting, and upgrades of Python and
JAX. Installed libraries count by name alone.
"""

import ast
import contextlib
import dis
import enum
import functools
import hashlib
import importlib.util
import inspect
import itertools
import linecache
import os
import pickle
import sys
import sysconfig
import time
import types
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import jax
import numpy as np

_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, enum.Enum, np.dtype)
_STANDARD = sysconfig.get_path("stdlib")
_READS_VARIABLES = {"environ", "getenv"}
_LISTS_FOLDERS = {"glob", "iterdir", "listdir", "rglob", "scandir", "walk"}
_WRITES = {"dump", "save", "savez", "to_csv", "write", "write_bytes", "write_text"}
_CLOCK_RESOLUTION = 2.0  # In seconds. Some file systems time a change no more finely.
_MEMBERS = {
    property: "fget",
    functools.cached_property: "func",
    staticmethod: "__func__",
    classmethod: "__func__",
}


def is_built_in(cls: type) -> bool:
    """Whether a class is icljax's own."""
    return cls.__module__.startswith("icljax.")


def fingerprint(
    *values: Any, without: Collection[str] = (), outside: bool = True, library: str = ""
) -> str:
    """A short hash of classes, functions or data.

    Class members named in `without` are left out, unless the rest of the code uses them. With
    `outside`, it covers the files, folders and environment variables that the code names. A
    `library` counts as the user's code, and other libraries' inner functions by their full names.
    """
    packages = {v.__module__.partition(".")[0] for v in values if isinstance(v, type)} - {"icljax"}
    walk, total = _Walk(packages, without, outside, library), hashlib.sha256()
    for part in itertools.chain(walk.parts(values), walk.used_after_all()):
        total.update(part if isinstance(part, bytes) else ascii(part).encode())
    return total.hexdigest()[:12]


class _Walk:
    def __init__(
        self, packages: Collection[str], without: Collection[str], outside: bool, library: str
    ) -> None:
        self.packages, self.without, self.outside = {*packages, library}, without, outside
        self.full_names = bool(library)
        self.open: list[Any] = []  # The values that are being walked, to stop at a cycle.
        self.done: set[Any] = set()
        self.names: set[str] = set()  # Every global and attribute that the code so far mentions.
        self.left_out: list[tuple[str, Any]] = []

    def used_after_all(self) -> Iterator[Any]:
        """The members that were left out, and that the code turned out to mention."""
        while used := [member for member in self.left_out if member[0] in self.names]:
            self.left_out = [member for member in self.left_out if member[0] not in self.names]
            yield from self._each(*used)

    def is_library(self, module: str | None) -> bool:
        """Whether a module is installed, and not the home of one of the user's classes."""
        package = (module or "builtins").partition(".")[0]
        if package in self.packages:
            return False
        if package in sys.modules:
            file = getattr(sys.modules[package], "__file__", None) or ""
        else:
            file = getattr(importlib.util.find_spec(package), "origin", None) or ""
        installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
        standard = package in sys.builtin_module_names or file.startswith(_STANDARD)
        return package == "icljax" or bool(installed) or standard

    def parts(self, value: Any) -> Iterator[Any]:
        if isinstance(value, _PLAIN):
            yield value
        elif not any(value is outer for outer in self.open):
            self.open.append(value)
            yield from self._composite(value)
            self.open.pop()

    def _each(self, *values: Any) -> Iterator[Any]:
        yield len(values)
        for value in values:
            yield from self.parts(value)

    def _composite(self, value: Any) -> Iterator[Any]:
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        if isinstance(value, np.ndarray | np.generic | jax.Array):
            array = np.asarray(value)
            yield str(array.dtype), array.shape
            yield from self._each(*array.flat) if array.dtype == object else [array.tobytes()]
        elif isinstance(value, PurePath):
            yield str(value)
            if self.outside and os.path.isfile(path := os.path.expanduser(value)):
                yield file_digest(path)
        elif isinstance(value, list | tuple):
            yield from self._each(*value)
        elif isinstance(value, set | frozenset):
            yield sorted(map(fingerprint, value))
        elif isinstance(value, Mapping) and value is not os.environ:
            yield from self._each(*value.items())
        elif isinstance(value, functools.partial):
            yield from self._each(value.func, value.args, value.keywords)
        elif isinstance(value, types.MethodType):
            yield from self._each(value.__func__, value.__self__)
        elif type(value) in _MEMBERS:
            yield from self.parts(getattr(value, _MEMBERS[type(value)]))
        elif isinstance(value, types.ModuleType):
            yield value.__name__
        elif callable(value) and hasattr(value, "__name__"):
            yield from self._named(value)
        else:
            yield from self._instance(value)

    def _named(self, value: Any) -> Iterator[Any]:
        """A class or a function, perhaps inside a decorator such as `jax.jit`."""
        yield value.__name__
        # A decorator copies `__module__`, so a function's own globals say who wrote it.
        home = value.__globals__.get("__name__") if inspect.isfunction(value) else None
        written = not self.is_library(home)
        if not written and self.is_library(getattr(value, "__module__", None)):
            # What a library function closes over came from the user, as in `jax.vmap(f)`.
            if "<locals>" in getattr(value, "__qualname__", ""):
                yield from [value.__module__, value.__qualname__] * self.full_names
                yield from self._each(*_closure(value))
        elif id(value) not in self.done:
            self.done.add(id(value))
            if isinstance(value, type):
                members = [m for m in sorted(vars(value).items()) if self._is_written(*m)]
                self.left_out += [m for m in members if m[0] in self.without]
                hashed = [m for m in members if m[0] not in self.without]
                yield from self._each(*value.__bases__, *hashed)
            elif written:
                yield from self._function(value)
            else:
                yield from self.parts(getattr(value, "__wrapped__", None))

    def _is_written(self, name: str, member: Any) -> bool:
        """Whether a class member is in the user's source, and not added by Python or a library."""
        if not name.startswith("__"):
            # A named tuple's accessors differ between versions of Python.
            return name not in ("_abc_impl", "_kind") and type(member).__name__ != "_tuplegetter"
        return (
            inspect.isfunction(member)
            and not self.is_library(member.__module__)
            and not inspect.unwrap(member).__code__.co_qualname.startswith("__create_fn__")
        )

    def _user_imports(self, function: types.FunctionType) -> Iterator[types.ModuleType]:
        """The user's modules that a function imports in its body, as it will when it runs."""
        for code in _nested(function.__code__):
            steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
            for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
                imports = step.opname == "IMPORT_NAME"
                if imports and (level.argval or not self.is_library(step.argval)):
                    with contextlib.suppress(ImportError):
                        scope = function.__globals__
                        yield __import__(step.argval, scope, None, members.argval, level.argval)

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        code = function.__code__
        yield _syntax(code) or [(c.co_code, c.co_names, _literals(c)) for c in _nested(code)]
        yield from self._each(function.__defaults__, function.__kwdefaults__, *_closure(function))
        names = sorted({name for inner in _nested(code) for name in inner.co_names})
        self.names.update(names)
        scopes = [function.__globals__, *map(vars, self._user_imports(function))]
        for scope in scopes:
            for value in (scope[name] for name in names if name in scope):
                yield from self.parts(value)
                is_users = inspect.ismodule(value) and not self.is_library(value.__name__)
                if is_users and not any(vars(value) is known for known in scopes):
                    scopes.append(vars(value))
        if self.outside:
            constants = [constant for inner in _nested(code) for constant in inner.co_consts]
            named = [scope[name] for scope in scopes for name in names if name in scope]
            yield from _read_outside([*constants, *named, *_closure(function)], {*names})

    def _instance(self, value: Any) -> Iterator[Any]:
        cls = type(value)
        yield from self.parts(cls)
        if fields := getattr(cls, "__dataclass_fields__", None):
            yield from self._each(*(getattr(value, name, None) for name in fields))
        elif not self.is_library(cls.__module__):
            yield from self.parts(getattr(value, "__dict__", None))
        else:
            # Such as a data frame or a fitted interpolator. Pickling can fail in any way.
            with contextlib.suppress(Exception):
                yield pickle.dumps(value)


def _read_outside(values: Collection[Any], names: set[str]) -> Iterator[bytes | str]:
    """What some text refers to, in a function whose `names` show that it reads such things."""
    for text in sorted({value for value in values if isinstance(value, str) and value}):
        path = os.path.expanduser(text)
        if names & _READS_VARIABLES and text in os.environ:
            yield os.environ[text]
        elif names & _WRITES:  # It may name a log, which changes at every call.
            continue
        elif os.path.isfile(path):
            yield file_digest(path)
        elif names & _LISTS_FOLDERS and os.path.isdir(path) and text.strip("./~"):
            yield from (file_digest(f) for f in sorted(Path(path).iterdir()) if f.is_file())


def file_digest(path: str | Path) -> bytes:
    """A file that has lain unchanged for a while is read only once."""
    status = os.stat(path)
    is_old = time.time() - status.st_ctime > _CLOCK_RESOLUTION
    read = _read_digest if is_old else _read_digest.__wrapped__
    return read(os.path.abspath(path), status.st_ino, status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _read_digest(path: str, *version: int) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _closure(function: Any) -> Iterator[Any]:
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _literals(code: types.CodeType) -> str:
    return fingerprint([c for c in code.co_consts if not isinstance(c, types.CodeType)])


@functools.lru_cache(maxsize=32)
def _parsed(source: str) -> tuple[ast.Module, list[types.CodeType]]:
    """A file's tree, and its functions as a module or, by statement, a notebook compiles them."""
    try:
        tree = ast.parse(source)
        units = [tree, *(ast.Module([statement], []) for statement in tree.body)]
        return tree, [c for u in units for c in _nested(compile(u, "", "exec", dont_inherit=True))]
    except (SyntaxError, ValueError):
        return ast.Module([], []), []


def _syntax(code: types.CodeType) -> list[Any]:
    """A function's syntax tree. Empty if its source is gone, or was edited after it was loaded."""
    linecache.checkcache(code.co_filename)
    tree, functions = _parsed("".join(linecache.getlines(code.co_filename)))
    if code not in functions:
        return []
    return [
        _outline([node.args, node.body])
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", []), node][0].lineno == code.co_firstlineno
        and any(_within(node, line, column) for line, _, column, _ in code.co_positions())
    ]


def _within(node: Any, line: int | None, column: int | None) -> bool:
    """Tells apart two lambdas on one line."""
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return line is not None and column is not None and start < (line, column) < end


def _outline(node: Any) -> Any:
    """A tree without docstrings, annotations or empty fields, which new Pythons add."""
    if isinstance(node, list):
        comments = (ast.Expr, ast.Constant)
        return [_outline(n) for n in node if (type(n), type(getattr(n, "value", None))) != comments]
    if not isinstance(node, ast.AST):
        return node
    fields = [(k, v) for k, v in ast.iter_fields(node) if k not in ("annotation", "returns")]
    return type(node).__name__, [(k, _outline(v)) for k, v in fields if v is not None and v != []]
