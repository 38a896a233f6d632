"""Write the parts of the manual that come from the source: `python experiments/write_reference.py`.

Those are the pages docs/reference*.md, from the docstrings of the public names, and the tables in
docs/workloads.md, from the parameters' annotations. Nothing that Python or a library words itself
is used, so every version of them gives the same text.
"""

import ast
import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from tileflow.workloads import named
from tileflow.workloads.descriptions import Entry, described

DOCS = Path(__file__).parents[1] / "docs"

# Each page's title, and the modules on it.
PAGES = {
    "reference.md": ("Programs, runs and results", ["tileflow"]),
    "reference-kernels.md": ("Kernels", ["tileflow.kernels"]),
    "reference-tiles.md": (
        "Assembly and numerics",
        ["tileflow.asm", "tileflow.numerics", "tileflow.numerics.simd"],
    ),
}
# The classes that are reached through results and steps, and not by name.
REACHED = {
    "step": "tileflow.graph.steps:ComputeSet",
    "result.tileflow": "tileflow.results.accessors:Accessor",
    "result.tileflow.plot": "tileflow.results.plots:Plots",
}
MADE_BY_TILEFLOW = {"Plan", "Tensor", "Regions", "Launch", "Program", *REACHED}  # not by users
SPECIAL_METHODS = ("__call__", "__getitem__")


@dataclass(frozen=True)
class Item:
    """A public name, or a member of one."""

    name: str
    signature: str  # in brackets, or empty if it is not called
    docstring: str
    members: tuple["Item", ...] = ()
    fields: tuple[tuple[str, str], ...] = ()  # each one's name and comment


def items_of(module_name: str) -> list[Item]:
    """A constant cannot have a docstring, so it is left to that of the module, if that names it."""
    module, items = import_module(module_name), []
    for name in sorted(module.__all__, key=str.lower):
        value = getattr(module, name)
        if inspect.isclass(value):
            items.append(_class(name, value))
        elif callable(value):
            items.append(_function(name, value))
        elif not inspect.ismodule(value) and f"`{name}`" not in _docstring(module):
            items.append(Item(name, "", ""))
    if module_name == "tileflow":
        for name, place in REACHED.items():
            items.append(_reached(name, *place.split(":")))
    return items


def _reached(name: str, module_name: str, class_name: str) -> Item:
    """Such a class may be all that its module has, and leave the docstring to that."""
    module = import_module(module_name)
    item = _class(name, getattr(module, class_name))
    return dataclasses.replace(item, docstring=item.docstring or _docstring(module))


def undocumented() -> list[str]:
    return [
        f"{module}: {each.name}"
        for _, modules in PAGES.values()
        for module in modules
        for item in items_of(module)
        for each in (item, *item.members)
        if not each.docstring
    ]


def _docstring(thing: Any) -> str:
    return inspect.cleandoc(thing.__doc__ or "")


def _function(name: str, function: Any, is_method: bool = False) -> Item:
    parameters = [*inspect.signature(function).parameters.values()]
    is_intrinsic = bool(parameters) and parameters[0].name == "typing"  # which Numba passes
    signature = _signature(parameters[1:] if is_method or is_intrinsic else parameters)
    return Item(name, signature, _docstring(function))


def _class(name: str, kind: type) -> Item:
    owners = [owner for owner in kind.__mro__ if owner.__module__.startswith("tileflow")]
    is_record = dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")
    words, signature = [ast.get_docstring(_definition(kind)[0]) or ""], ""
    if name not in MADE_BY_TILEFLOW and (is_record or inspect.isfunction(kind.__init__)):
        signature = _signature([*inspect.signature(kind).parameters.values()])
        words.append("" if is_record else _docstring(kind.__init__))
    member_names = sorted({member for owner in owners for member in vars(owner)}, key=str.lower)
    public = [x for x in member_names if not x.startswith("_") or x in SPECIAL_METHODS]
    members = (_member(name, member, owners) for member in public)
    fields = dict(field for owner in reversed(owners) for field in _commented_fields(owner))
    docstring = "\n\n".join(filter(None, words))
    return Item(name, signature, docstring, (*filter(None, members),), (*fields.items(),))


def _member(class_name: str, name: str, owners: list[type]) -> Item | None:
    """A method or a property. An override without a docstring has that of what it overrides."""
    versions = [vars(owner)[name] for owner in owners if name in vars(owner)]
    value, full_name = versions[0], f"{class_name}.{name}".removesuffix(".__call__")
    docstring = next(filter(None, map(_docstring, versions)), "")
    if isinstance(value, property | cached_property):
        return Item(full_name, "", docstring)
    if not inspect.isfunction(function := getattr(value, "__func__", value)):
        return None
    method = _function(full_name, function, is_method=not isinstance(value, staticmethod))
    return dataclasses.replace(method, docstring=docstring)


def _definition(kind: type) -> tuple[ast.ClassDef, list[str]]:
    """A class as it is written, and the lines of its module."""
    source = inspect.getsource(import_module(kind.__module__))
    classes = (node for node in ast.parse(source).body if isinstance(node, ast.ClassDef))
    return next(node for node in classes if node.name == kind.__name__), source.splitlines()


def _commented_fields(kind: type) -> Iterator[tuple[str, str]]:
    """The public fields that have a comment after them, or else just above them."""
    definition, lines = _definition(kind)
    for node in definition.body:
        if isinstance(node, ast.AnnAssign) and not node.target.id.startswith("_"):
            comments, above = [lines[node.end_lineno - 1].partition("  # ")[2]], node.lineno - 2
            while lines[above].lstrip().startswith("# "):
                comments.insert(0, lines[above].lstrip().removeprefix("# "))
                above -= 1
            if comment := " ".join(comments).strip():
                yield node.target.id, comment


def _signature(parameters: list[inspect.Parameter]) -> str:
    """As Python spells it, without annotations."""
    plain = [x.replace(annotation=x.empty, default=_default(x)) for x in parameters]
    return str(inspect.Signature(plain))


class _Spelt(str):
    __repr__ = str.__str__


def _default(parameter: inspect.Parameter) -> Any:
    """One that depends on the computer, or that has no stable text, is shown as `...`."""
    default = parameter.default
    is_plain = type(default) in (type(None), bool, int, float, str, tuple)
    if default is parameter.empty or (is_plain and parameter.name != "threads"):
        return default
    is_numpy_type = inspect.isclass(default) and default.__module__ == "numpy"
    return _Spelt(f"np.{default.__name__}" if is_numpy_type else "...")


def reference_page(page: str) -> str:
    title, modules = PAGES[page]
    others = (f"[{words.lower()}]({name})" for name, (words, _) in PAGES.items() if name != page)
    blocks = [
        f"# Reference: {title.lower()}",
        "`python experiments/write_reference.py` writes this page from the docstrings.\n"
        f"The other pages have {', and '.join(others)}.",
    ]
    for module in modules:
        items = items_of(module)
        blocks += [f"## `{module}`", _docstring(import_module(module))]
        blocks.append(", ".join(f"`{item.name}`" for item in items))
        blocks += [block for item in items for block in _blocks(item)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _blocks(item: Item) -> Iterator[str]:
    yield f"### `{item.name}`"
    yield item.signature and f"`{item.name}{item.signature}`"
    yield item.docstring
    if item.fields:
        yield _table(("Field", "Note"), [(f"`{name}`", words) for name, words in item.fields])
    for member in item.members:
        yield f"- `{member.name}{member.signature}`\n\n{textwrap.indent(member.docstring, '  ')}"


def _table(headings: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (headings, *rows)]
    heading, *body = (f"| {line} |" for line in lines)
    return "\n".join([heading, "|---" * len(headings) + "|", *body])


def with_parameter_tables(page: str) -> str:
    """A page with a fresh table after each mark such as `<!-- generated: spmm beyond gradw -->`."""

    def table(match: re.Match[str]) -> str:
        rows = [(f"`{x.name}`", x.values, x.default, x.meaning) for x in _parameters(match[2])]
        return f"{match[1]}\n\n{_table(('Name', 'Values', 'Default', 'Meaning'), rows)}\n\n"

    return re.sub(r"(<!-- generated: (.*?) -->).*?(?=<!-- end -->)", table, page, flags=re.DOTALL)


def _parameters(subject: str) -> list[Entry]:
    if subject == "every workload":
        return described(named.find("gradw")).of_every_workload
    name, _, other = subject.partition(" beyond ")
    shared = described(named.find(other)).own if other else []
    return [entry for entry in described(named.find(name)).own if entry not in shared]


def pages() -> dict[Path, str]:
    """The text that each page should have."""
    workloads = DOCS / "workloads.md"
    references = {DOCS / page: reference_page(page) for page in PAGES}
    return references | {workloads: with_parameter_tables(workloads.read_text("utf-8"))}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
    for name in undocumented():
        print(f"no docstring: {name}")
