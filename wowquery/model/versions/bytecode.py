"""Digests the bytecode of one function, whatever the layout of its source, and lists the names that it uses.

CPython's optimiser looks at line numbers, so the same statements can compile to different instructions. What
is digested is therefore the graph of control flow, with jumps followed to their ends and equal tails merged.
`code_digest` follows the names.
"""

import dis
import hashlib
import marshal
import re
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any, Literal, NamedTuple


class Reference(NamedTuple):
    """A use of a variable, with the attributes that are read from it: `shop.settings.rate`."""

    scope: Literal["global", "free", "local"]
    name: str
    path: tuple[str, ...]
    """The attributes, in order. A constant key, as in `x['a']`, is a step too, and starts with `[`."""
    written: bool
    """Whether this use only changes it: `x[key] = y`, `x.count += 1`, `x += 1`."""


class ImportedName(NamedTuple):
    """One name that an import statement binds."""

    variable: str
    module: str
    level: int
    members: tuple[str, ...] | None
    path: tuple[str, ...]


class CodeSummary(NamedTuple):
    """The digest of a code object and those nested in it, and what they refer to.

    The digest has references by position, not by name.
    """

    digest: str
    references: tuple[Reference, ...]
    imports: tuple[ImportedName, ...]
    names: frozenset[str]
    """The attributes that it may read, by name or through a string constant."""


@dataclass(slots=True)
class _Step:
    """One normalized instruction. `target`, `following` and `handler` say which steps can come next."""

    name: str
    argument: Any = None
    target: int | None = None
    following: int | None = None
    handler: tuple[int, int, bool] | None = None


_DROPPED = {"NOP", "RESUME", "CACHE", "EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOT_TAKEN", "COPY_FREE_VARS"}
_NO_FALL_THROUGH = {"RETURN_VALUE", "RAISE_VARARGS", "RERAISE", "JUMP"}
_VARIANTS = re.compile("_FORWARD|_BACKWARD|_NO_INTERRUPT|_BORROW|(?<=FAST)_CHECK")
_ALIASES = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_SMALL_INT": "LOAD_CONST"}
_NAMES = [_ALIASES.get(name) or _VARIANTS.sub("", name) for name in dis.opname]
_FUSED = {"LOAD_FAST_LOAD_FAST", "STORE_FAST_LOAD_FAST", "STORE_FAST_STORE_FAST"}
_OPPOSITES = {"POP_JUMP_IF_TRUE": "POP_JUMP_IF_FALSE", "POP_JUMP_IF_NOT_NONE": "POP_JUMP_IF_NONE"}
_JUMPS, _CONSTANTS = frozenset(dis.hasjrel), frozenset(dis.hasconst)
_NAMED = frozenset(dis.hasname + dis.haslocal + dis.hasfree)
_GLOBALS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_VARIABLES = _GLOBALS | {"LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_CLASS_LAYOUT = {"__doc__", "__firstlineno__", "__qualname__"}
# These match the names of consecutive steps, each followed by a space.
_OPERAND = r"LOAD_(?:CONST|FAST|DEREF|GLOBAL) (?:LOAD_ATTR )*"
_WRITE = re.compile(rf"STORE_ATTR |COPY LOAD_ATTR |{_OPERAND}(?:STORE_SUBSCR|COPY COPY) ")
_INCREMENT = re.compile(rf"{_OPERAND}BINARY_OP STORE_(?:GLOBAL|DEREF) ")
_KEY_AND_DEFAULT = re.compile(rf"LOAD_CONST ({_OPERAND})?CALL ")
_CALLING_FLAGS = 0x2AC  # *args, **kwargs, and the three kinds of generator and coroutine.


@lru_cache(maxsize=4096)
def summarize_code(code: CodeType) -> CodeSummary:
    """Summarize a code object. If its bytecode cannot be analysed, the raw bytes are digested."""
    try:
        return _CodeSummarizer(code).summary()
    except Exception:  # `dis` cannot print a constant of thousands of digits, for one.
        scopes: Any = [("global", code.co_names), ("free", code.co_freevars)]
        references = tuple(Reference(scope, name, (), False) for scope, names in scopes for name in names)
        raw = marshal.dumps((code.co_code, code.co_consts), 2)
        return CodeSummary(hashlib.sha256(raw).hexdigest(), references, (), frozenset(code.co_names))


class _CodeSummarizer:
    """Makes the `CodeSummary` of one code object, rewriting its steps as it finds imports and references."""

    def __init__(self, code: CodeType) -> None:
        self._code = code
        self._steps = _normalized_steps(code)
        self._targets = {step.target for step in self._steps}
        self._references: list[Reference] = []
        self._imports: list[ImportedName] = []
        self._names: set[str] = set()

    def summary(self) -> CodeSummary:
        code, steps = self._code, self._steps
        for index, step in enumerate(steps):
            if step.name == "IMPORT_NAME":
                self._read_import(index)
            elif step.name == "STORE_NAME" and step.argument in _CLASS_LAYOUT:
                if steps[index - 1].name == "LOAD_CONST":
                    step.name = steps[index - 1].name = "JUMP"
                    step.target = steps[index - 1].target = index + 1
            elif step.name.endswith("_ATTR"):
                self._names.add(step.argument)
        followed = {*code.co_freevars, *code.co_varnames[:1], *(each.variable for each in self._imports)}
        for index, step in enumerate(steps):
            if step.name == "LOAD_CONST":
                self._note_names(step.argument)
            elif step.name == "LOAD_FAST" and step.argument in code.co_freevars + code.co_cellvars:
                continue  # Since 3.13, this is how a cell is passed to a nested function.
            elif step.name in _GLOBALS or (step.name in _VARIABLES and step.argument in followed):
                self._read_reference(index)
        flags = code.co_flags & _CALLING_FLAGS
        count = code.co_argcount + code.co_kwonlyargcount + (flags & 0xC).bit_count()
        signature = code.co_varnames[:count], code.co_argcount, code.co_posonlyargcount, flags
        graph = [
            (name, self._digestible(argument), edges) for name, argument, edges in _control_flow_graph(steps)
        ]
        digest = hashlib.sha256(ascii((signature, graph)).encode()).hexdigest()
        return CodeSummary(digest, tuple(self._references), tuple(self._imports), frozenset(self._names))

    def _read_import(self, index: int) -> None:
        """Note the names that an import statement binds, and take the module's name out of the digest."""
        level, members, module = (step.argument for step in self._steps[index - 2 : index + 1])
        for step in self._steps[index - 2 : index + 1]:
            step.argument = None
        path: tuple[str, ...] = ()
        remaining = len(members or [module])
        for step in self._steps[index + 1 :]:
            if step.name == "IMPORT_FROM":
                path, step.argument = (*path, step.argument), None
            elif step.name.startswith("STORE_"):
                self._imports.append(ImportedName(step.argument, module, level, members, path))
                path, remaining = (), remaining - 1
                if not remaining:
                    return

    def _read_reference(self, index: int) -> None:
        """Replaces the load of a variable, and of attributes from it, by one step."""
        steps, first, end, path = self._steps, self._steps[index], index + 1, []
        while end not in self._targets:
            if steps[end].name == "LOAD_ATTR":
                path.append(steps[end].argument)
            elif self._is_text_constant(end) and steps[end + 1].name == "BINARY_SUBSCR":
                path.append(f"[{steps[end].argument}")
                end += 1
            else:
                break
            end += 1
        ahead = self._names_ahead(end)
        written = bool(_WRITE.match(ahead))
        if increment := _INCREMENT.match(ahead):
            written |= steps[end + increment[0].count(" ") - 1].argument == first.argument
        scope: Any = "free" if first.argument in self._code.co_freevars else "local"
        scope, first.name = "global" if first.name in _GLOBALS else scope, "REFERENCE"
        if steps[index - 1].name == "GETATTR" and self._ends_call(end, before=1):
            path.append(steps[end].argument)
        elif path[-1:] == ["get"] and self._ends_call(end, before=0):
            first.name, path[-1] = "GET", f"[{steps[end].argument}"
        elif first.argument == "getattr" and self._names_attribute(end):
            first.name = "GETATTR"
            return
        first.argument, first.following = Reference(scope, first.argument, tuple(path), written), end

    def _names_attribute(self, index: int) -> bool:
        """Whether the arguments that start here are a variable and a constant name."""
        subject = re.match(_OPERAND, self._names_ahead(index))
        return subject is not None and self._ends_call(index + subject[0].count(" "), before=1)

    def _ends_call(self, index: int, before: int) -> bool:
        """Whether a constant name, and perhaps a default, are the last arguments of a call."""
        found = _KEY_AND_DEFAULT.match(self._names_ahead(index))
        if not found or not self._is_text_constant(index):
            return False
        return bool(self._steps[index + found[0].count(" ") - 1].argument == before + 1 + bool(found[1]))

    def _is_text_constant(self, index: int) -> bool:
        step = self._steps[index]
        return step.name == "LOAD_CONST" and type(step.argument) is str and index + 1 not in self._targets

    def _names_ahead(self, start: int) -> str:
        """The names of the next few steps, as far as no jump leads into them."""
        names = ""
        for index, step in enumerate(self._steps[start : start + 7], start):
            if index in self._targets:
                break
            names += f"{step.name} "
        return names

    def _digestible(self, argument: object) -> object:
        """A step's argument in a form whose text is stable. It notes references and nested code."""
        match argument:
            case Reference():
                self._references.append(argument)
                return None
            case CodeType():
                nested = summarize_code(argument)
                self._references += [
                    each._replace(scope="local")
                    if each.scope == "free" and each.name not in self._code.co_freevars
                    else each
                    for each in nested.references
                ]
                self._imports += nested.imports
                self._names |= nested.names
                return [nested.digest]
            case tuple():
                return tuple(map(self._digestible, argument))
            case frozenset():
                return {"set": sorted(ascii(self._digestible(each)) for each in argument)}
        return argument

    def _note_names(self, constant: object) -> None:
        """Note the attributes that a constant may name, as for `getattr` or in a format string."""
        if isinstance(constant, str):
            self._names.update(re.findall(r"\w+", constant) if "{" in constant else [constant])
        elif isinstance(constant, tuple | frozenset):
            for each in constant:
                self._note_names(each)


def _normalized_steps(code: CodeType) -> list[_Step]:
    """The instructions, under names that every layout of the source shares. Targets are list indexes."""
    bytecode: Any = dis.Bytecode(code)
    steps: list[_Step] = []
    positions: dict[int, int] = {}
    for each in bytecode:
        positions[each.offset] = len(steps)
        name, opcode = _NAMES[each.opcode], each.opcode
        if name in _FUSED:
            steps += map(_Step, re.findall("[A-Z]+_FAST", name), each.argval)
        elif name == "RETURN_CONST":
            steps += [_Step("LOAD_CONST", each.argval), _Step("RETURN_VALUE")]
        elif opcode in _JUMPS:
            steps.append(_Step(name, target=each.argval))
        elif opcode in _CONSTANTS:
            steps.append(_Step(name, code.co_consts[each.arg]))
        elif name == "BINARY_OP" and each.argrepr == "[]":
            steps.append(_Step("BINARY_SUBSCR"))
        elif name not in _DROPPED:
            steps.append(_Step(name, each.argval if opcode in _NAMED else each.arg))
    for index, step in enumerate(steps):
        step.following = None if step.name in _NO_FALL_THROUGH else index + 1
        step.target = None if step.target is None else positions[step.target]
    for entry in bytecode.exception_entries:
        for step in steps[positions[entry.start] : positions.get(entry.end)]:
            step.handler = positions[entry.target], entry.depth, entry.lasti
    return [*steps, _Step("END")]


def _control_flow_graph(steps: list[_Step]) -> list[tuple[str, Any, list[Any]]]:
    """Each step that can run, with the numbers of those that come after it, in the order of first visit."""
    nodes: dict[int, tuple[str, Any, list[int], tuple[int, ...]]] = {}
    merged: dict[int, int] = {}
    tails: dict[str, int] = {}
    for index in reversed(range(len(steps))):
        step = steps[index]
        if step.name.endswith("_OR_POP"):
            _thread_jump(steps, step)
        name = _OPPOSITES.get(step.name, step.name)
        edges = [step.following, step.target] if name == step.name else [step.target, step.following]
        handler = step.handler or (None,)
        ends = [_follow_jumps(steps, edge) for edge in (*edges, handler[0]) if edge is not None]
        nodes[index] = name, step.argument, [merged.get(end, end) for end in ends], handler[1:]
        merged[index] = tails.setdefault(repr(nodes[index]), index)
    order = [merged[_follow_jumps(steps, 0)]]
    numbers, graph = {order[0]: 0}, []
    for index in order:
        name, argument, ends, unwinding = nodes[index]
        for end in ends:
            if merged[end] not in numbers:
                numbers[merged[end]] = len(order)
                order.append(merged[end])
        graph.append((name, argument, [*(numbers[merged[end]] for end in ends), unwinding]))
    return graph


def _follow_jumps(steps: list[_Step], index: int) -> int:
    """Where the jumps that start here lead. `while True: pass` leads nowhere, so the count is limited."""
    for _ in steps:
        if steps[index].name != "JUMP":
            break
        index = steps[index].target or 0
    return index


def _thread_jump(steps: list[_Step], step: _Step) -> None:
    """Skip a second test of the value that `and` or `or` has tested, as Python 3.11 does within one line."""
    while step.name.endswith("_OR_POP"):
        test = steps[_follow_jumps(steps, step.target or 0)]
        if not re.search("IF_(TRUE|FALSE)", test.name) or test is step:
            return
        outcome = "TRUE" if "TRUE" in step.name else "FALSE"
        if outcome in test.name:
            step.name, step.target = test.name, test.target
        else:
            step.name, step.target = f"POP_JUMP_IF_{outcome}", test.following
