"""Each case is a module in which `«old¦new»` marks an edit. Its root is `f`, or else `roots`."""

import importlib
import itertools
import os
import re
import subprocess
import sys
from types import ModuleType

import pytest

from wowquery.model.versions.code_digest import Whole, code_digest

PRELUDE = """
import collections, dataclasses, datetime, decimal, enum, functools, itertools, logging, operator, os, random
import contextlib, re, sqlite3, string, sys, threading, types, typing, zoneinfo
import attrs, msgspec, pydantic
from dataclasses import dataclass, field
from decimal import Decimal
from eventsourcing.domain import Aggregate, event
from wowquery.model.versions.code_digest import Whole
"""
prelude = {}
exec(PRELUDE, prelude)
numbers = itertools.count()


def version(case, side):
    return re.sub("«(.*?)¦(.*?)»", lambda edit: edit[side], case, flags=re.DOTALL)


@pytest.fixture
def load(monkeypatch):
    def load(source):
        module = ModuleType(f"application_{next(numbers)}")
        monkeypatch.setitem(sys.modules, module.__name__, module)
        vars(module).update(prelude)
        exec(source, vars(module))
        return vars(module).get("roots") or [module.f]

    return load


CHANGES = {
    "body": "def f(x): return x «+¦-» 1",
    "constant's type": "def f(x): return «1¦1.0»",
    "branch": "def f(x):\n if «x¦not x»: return 1\n return 2",
    "indentation": "def f(x):\n if x:\n  x.a()\n« ¦  »x.b()",
    "try's extent": "def f(x):\n« x.a()\n try:¦ try:\n  x.a()»\n  x.b()\n except KeyError: pass",
    "nested function": "def f(x): return [y + K for y in x]\nK = «1¦2»",
    "default argument": "def f(x=«1¦2»): return x",
    "keyword default": "def f(*, x=«1¦2»): return x",
    "keyword's name": "def f(x): return x(«a¦b»=1)",
    "closure": "f = (lambda k: lambda x: x * k)(«1¦2»)",
    "nested closure": "f = (lambda k: lambda x: lambda: k)(«1¦2»)",
    "attribute of an argument": "def f(x): return x.«a¦b»",
    "attribute in a nested function": "def f(x, y): return lambda: y.«a¦b»",
    "swapped globals": "A, B = 1, 2\ndef f(): return «A - B¦B - A»",
    "helper": "def g(): return «1¦2»\ndef f(): return g()",
    "library function": "from math import «floor¦ceil» as g\ndef f(x): return g(x)",
    "library constant": "def f(x): return decimal.«ROUND_UP¦ROUND_DOWN»",
    "table's order": "T = {«1: 1, 2: 2¦2: 2, 1: 1»}\ndef f(): return list(T)",
    "table's item": "T = {'a': «1¦2»}\ndef f(): return T['a']",
    "table's get": "T = {'a': «1¦2»}\ndef f(): return T.get('a', 0)",
    "table's new key": "T = {«¦'a': 1»}\ndef f(): return T.get('a')",
    "table that is also written": "T = {1: «1¦2»}\ndef f(k):\n T[k] = 0\n return T[1]",
    "list that is appended to and read": "T = [«1¦2»]\ndef f(k):\n T.append(k)\n return T[0]",
    "list in a table that is appended to": "T = {1: [«1¦2»]}\ndef f(k): return T[k] + [k]",
    "dispatch table": "T = {int: lambda: «1¦2»}\ndef f(x): return T[type(x)]()",
    "bound method of a table": "f = {1: «1¦2»}.get",
    "partial": "f = functools.partial(lambda a, b: a, b=«1¦2»)",
    "partial of a library": "from wowquery_eventsourcing.fold import mutate\n"
    "f = functools.partial(mutate, lambda a, b: «1¦2»)",
    "bound method": "class C:\n def m(s): return s.k\nc = C(); c.k = «1¦2»; f = c.m",
    "bound method that passes self": "class C:\n def m(s): return g(s)\nc = C(); c.k = «1¦2»; f = c.m",
    "super": "class B:\n def m(s): return s.k\nclass C(B):\n def m(s): return super().m()\n"
    "c = C(); c.k = «1¦2»; f = c.m",
    "callable object": "class C:\n def __call__(s): return s.m()\n def m(s): return «1¦2»\nf = C()",
    "wrapper": "def d(g): return functools.wraps(g)(lambda: g() + «1¦2»)\n@d\ndef f(): return 1",
    "wrapped": "def d(g): return lambda: g()\n@d\ndef f(): return «1¦2»",
    "lru_cache": "@functools.lru_cache\ndef f(): return «1¦2»",
    "contextmanager": "@contextlib.contextmanager\ndef f(): yield «1¦2»",
    "function's attribute": "def f(): return f.k\nf.k = «1¦2»",
    "singledispatch": "f = functools.singledispatch(lambda x: 0)\nf.register(int, lambda x: «1¦2»)",
    "singledispatch's type": "f = functools.singledispatch(lambda x: 0)\nf.register(«int¦str», lambda x: 1)",
    "singledispatchmethod": "class C:\n @functools.singledispatchmethod\n def m(s, x): ...\n"
    " m.register(int, lambda s, x: «1¦2»)\nroots = [C, lambda c: c.m(1)]",
    "globals()": "def on_a(): return «1¦2»\ndef f(n): return globals()[n]()",
    "own module": "def on_a(): return «1¦2»\ndef f(n): return getattr(sys.modules[__name__], n)()",
    "getattr": "class f:\n def __call__(s, n): getattr(s, f'on_{n}')()\n def on_a(s): return «1¦2»",
    "constant getattr": "class C:\n def m(s): return «1¦2»\nroots = [C, lambda c: getattr(c, 'm')()]",
    "methodcaller": "class C:\n def m(s): return «1¦2»\nroots = [C, operator.methodcaller('m')]",
    "format string": "class C: k = «1¦2»\nroots = [C, lambda c: '{0.k}'.format(c)]",
    "class pattern": "class C: k = «1¦2»\ndef f(c):\n match c:\n  case C(k=1): return 1",
    "method": "class C:\n def m(s): return s.n()\n def n(s): return «1¦2»\nroots = [C, lambda c: c.m()]",
    "property": "class C:\n p = property(lambda s: «1¦2»)\nroots = [C, lambda c: c.p]",
    "cached_property": "class C: p = functools.cached_property(lambda s: «1¦2»)\nroots = [C, lambda c: c.p]",
    "static method": "class C:\n m = staticmethod(lambda: «1¦2»)\ndef f(): return C.m()",
    "class method": "class C:\n k = «1¦2»\n m = classmethod(lambda c: c.k)\ndef f(): return C.m()",
    "class constant": "class C: K = «1¦2»\ndef f(): return C.K",
    "base": "class B:\n def m(s): return «1¦2»\nclass C(B): ...\nroots = [C, lambda c: c.m()]",
    "metaclass": "class M(type):\n def __call__(c): return «1¦2»\nclass f(metaclass=M): ...",
    "subclasses": "class B: ...\nclass C(B): k = «1¦2»\ndef f(): return [c.k for c in B.__subclasses__()]",
    "operator": "class f:\n def __add__(s, o): return «1¦2»",
    "override": "class f(enum.Enum):\n A = 1\n _missing_ = classmethod(lambda c, v: «1¦2»)",
    "mixin's override": "class M:\n def model_post_init(s, c): «1¦s.a»\nclass f(M, pydantic.BaseModel): ...",
    "enum value": "class f(enum.Enum): A = «1¦2»",
    "enum member": "class E(enum.Enum): A = 1; B = 2\ndef f(): return E.«A¦B»",
    "__post_init__": "@dataclass\nclass f:\n def __post_init__(s): s.a = «1¦2»",
    "dataclass order": "@dataclass\nclass f: «a: int; b: int¦b: int; a: int»",
    "dataclass factory": "@dataclass\nclass f: a: int = field(default_factory=lambda: «1¦2»)",
    "make_dataclass": "f = dataclasses.make_dataclass('C', [('a', int, «1¦2»)])",
    "Struct order": "class f(msgspec.Struct): «a: int; b: int¦b: int; a: int»",
    "Struct factory": "class f(msgspec.Struct): a: int = msgspec.field(default_factory=lambda: «1¦2»)",
    "Struct instance": "class C(msgspec.Struct): a: int\nroots = [C(«1¦2»)]",
    "NamedTuple default": "class f(typing.NamedTuple): a: int = «1¦2»",
    "attrs converter": "@attrs.define\nclass f: a: int = attrs.field(converter=lambda x: «1¦2»)",
    "attrs validator": "@attrs.define\nclass f: a: int = attrs.field(validator=attrs.validators.gt(«1¦2»))",
    "attrs factory": "@attrs.define\nclass f: a: int = attrs.Factory(lambda: «1¦2»)",
    "attrs cached_property": "@attrs.define\nclass C:\n @functools.cached_property\n def p(s): return «1¦2»\n"
    "roots = [C, lambda c: c.p]",
    "pydantic validator": "class f(pydantic.BaseModel):\n a: int\n @pydantic.field_validator('a')\n"
    " def v(cls, a): return «1¦2»",
    "pydantic annotated": "class f(pydantic.BaseModel):\n"
    " a: list[typing.Annotated[int, pydantic.AfterValidator(lambda a: «1¦2»)]]",
    "pydantic default": "class f(pydantic.BaseModel): a: int = «1¦2»",
    "pydantic private": "class f(pydantic.BaseModel): _a: int = «1¦2»",
    "pydantic config": "class f(pydantic.BaseModel, str_to_lower=«True¦False»): a: str",
    "pydantic instance": "class C(pydantic.BaseModel): a: int\nroots = [C(a=«1¦2»)]",
    "frozen instance": "@dataclass(frozen=True, slots=True)\nclass C: a: int\nK = C(«1¦2»)\nf = lambda: K",
    "subclass of str": "class C(str): ...\nroots = [C('«a¦b»')]",
    "subclass of datetime": "class C(datetime.datetime): ...\nroots = [C(2020, 1, 1, «1¦2»)]",
    "settings": "class S: ...\ns = S(); s.rate = «1¦2»\ndef f(): return s.rate",
    "lazy settings": "class S:\n def __getattr__(s, n): return T[n]\nT = {'rate': «1¦2»}\ns = S()\n"
    "def f(): return s.rate",
    "dynaconf": "import dynaconf\ns = dynaconf.Dynaconf(rate=«1¦2»)\ndef f(): return s.rate",
    "dynaconf's get": "import dynaconf\ns = dynaconf.Dynaconf(rate=«1¦2»)\ndef f(): return s.get('rate')",
    "helper named like a list's method": "T = types.SimpleNamespace(update=lambda a: «1¦2»)\n"
    "def f(a): return T.update(a)",
    "context's add": "K = decimal.Context(prec=«5¦6»)\ndef f(a): return K.add(a, a)",
    "get that is passed on": "T = {'a': 1, 'b': «1¦2»}\ndef f(g): return g(T.get, 'a')",
    "getattr of a call": "class C:\n def m(s): return «1¦2»\ndef f(n): return getattr(C('a'), n)",
    "table named like a cache": "MEMO = {1: «1¦2»}\ndef f(k): return MEMO[k]",
    "counter that is read": "n = «0¦1»\ndef f():\n global n\n n += 1\n return n",
    "replaced method": "class C:\n def m(s): ...\nc = C(); c.m = lambda: «1¦2»\ndef f(): return c.m()",
    "intercepted attribute": "class C:\n a = 0\n def __getattribute__(s, n): return «1¦2»\nc = C()\n"
    "def f(): return c.a",
    "instance with a close method": "class C:\n def close(s): ...\nc = C(); c.a = «1¦2»\nroots = [c]",
    "library's closure": "f = attrs.converters.default_if_none(«1¦2»)",
    "cachetools": "import cachetools\nclass C:\n @cachetools.cachedmethod(lambda s: {})\n"
    " def m(s): return «1¦2»\nroots = [Whole(C)]",
    "huge constant": f"def f(): return 0x{'f' * 5000}, K\nK = «1¦2»",
    "endless loop": "def f(a):\n a.«b¦c»()\n while True: pass",
    "whole": "class B:\n def m(s): return «1¦2»\nclass C(B): ...\nroots = [Whole(C)]",
    "@event": "class A(Aggregate):\n @event('E')\n def m(self): self.a = «1¦2»\nroots = [Whole(A)]",
    "@event's name": "class A(Aggregate):\n @event('«E¦F»')\n def m(self): ...\nroots = [Whole(A)]",
    "@event on __init__": "class A(Aggregate):\n @event('E')\n def __init__(self): self.a = «1¦2»\n"
    "roots = [Whole(A)]",
    "apply": "class A(Aggregate):\n class E(Aggregate.Event):\n  def apply(s, a): a.a = «1¦2»\n"
    "roots = [Whole(A)]",
}
VALUES = [
    "{'a', '«b¦c»'}",
    "frozenset({(1, Decimal(«1¦2»)), int})",
    "Decimal('«1.0¦1.00»')",
    "decimal.Context(prec=«5¦6»)",
    "datetime.timedelta(«1¦2»)",
    "datetime.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo('«UTC¦Europe/Oslo»'))",
    "re.compile('a', «0¦re.I»)",
    "re.compile('«a¦b»').match",
    "re.«I¦M»",
    "__import__('uuid').SafeUUID.«safe¦unsafe»",
    "__import__('pathlib').Path('/etc/«a¦b».csv')",
    "string.Template('«a¦b»')",
    "types.MappingProxyType({1: «1¦2»})",
    "types.SimpleNamespace(a=«1¦2»)",
    "collections.defaultdict(«int¦list»)",
    "collections.ChainMap({1: «1¦2»})",
    "collections.deque(maxlen=«1¦2»)",
    "operator.itemgetter(«1¦2»)",
    "str.«lower¦upper»",
    "list[«int¦str»]",
    "int | «str¦bytes»",
    "bytearray(b'«a¦b»')",
    "__import__('uuid').UUID(int=«1¦2»)",
    "__import__('fractions').Fraction(1, «2¦3»)",
    "10 ** 5000 + «1¦2»",
    "[*range(50_000), «1¦2»]",
    "functools.reduce(lambda inner, _: [inner, inner], range(5_000), «1¦2»)",
]
SAME = {
    "comment and docstring": "def f(x):«¦\n 'Text.'\n # Why.\n\n» return None if x else 'a'",
    "docstrings of classes": "class f(enum.Enum):«¦\n 'Text.'»\n A = 1",
    "local class": "«¦\n\n»def f():\n class C:«¦\n  'Text.'»\n  a = 1\n return C",
    "split condition": "def f(a, b, c): return ((a and«¦\n» b) or«¦\n» c)",
    "split arguments": "def f(a, b): return a(a,«¦\n» b)",
    "joined block": "def f(a):\n for b in a:\n  if b:«¦\n   » continue\n  a.b()",
    "renamed helper": "def «g¦h»(): return 1\ndef f(): return «g¦h»()",
    "style of import": "«import math¦from math import floor»\ndef f(x): return «math.¦»floor(x)",
    "reordered methods": "class C:\n «a = 1; b = 2¦b = 2; a = 1»\nroots = [Whole(C)]",
    "reordered registrations": "f = functools.singledispatch(lambda x: 0)\n"
    "for t in «int, str¦str, int»: f.register(t, lambda x: 1)",
    "module's name": "def f(): logging.getLogger(__name__).info('a')",
    "unrelated function": "def g(): return «1¦2»\ndef f(): return 1",
    "unrelated method": "@dataclass\nclass C:\n a: int\n def m(s): return «1¦2»\nroots = [C, lambda c: c.a]",
    "unrelated new method": "class f(pydantic.BaseModel):\n a: int«¦\n def m(s): return 1»",
    "unrelated method with constant getattr": "class C:\n def m(s): return «1¦2»\n"
    "roots = [C, lambda b, c: getattr(c, 'a', None)]",
    "unrelated setting": "s = types.SimpleNamespace(rate=1, host='«a¦b»')\ndef f(): return s.rate",
    "setting through getattr": "s = types.SimpleNamespace(rate=1, host='«a¦b»')\n"
    "def f(): return getattr(s, 'rate', 0)",
    "nested read": "f = (lambda s: lambda: lambda: s.a)(types.SimpleNamespace(a=1, b=«1¦2»))",
    "used protocol": "class P(typing.Protocol): ...\nclass f(P): ...\n«¦f()»",
    "used library cache": "import cachetools\n@cachetools.cached({}, info=True)\ndef f(x): return x\n«¦f(1)»",
    "unrelated key": "s = {'rate': 1, 'host': '«a¦b»'}\ndef f(): return s['rate']",
    "setting behind a property": "@dataclass\nclass S:\n rate: int; host: str\n"
    " fee = property(lambda s: s.rate)\ns = S(1, '«a¦b»')\ndef f(): return s.fee",
    "appended list": "calls = [«¦1»]\ndef f(x): calls.append(x)",
    "appended attribute": "class C:\n def __call__(s, x): s.calls.append(x)\nf = C(); f.calls = [«¦1»]",
    "counter": "n = «0¦1»\ndef f():\n global n\n n += 1",
    "table of counters": "n = collections.Counter(«¦'a'»)\ndef f(x): n[x.kind] += 1",
    "named cache": "_cache = {}\ndef f(x):\n if x not in _cache: _cache[x] = x\n return _cache[x]\n«¦f(1)»",
    "specialised code": "def f(x): return x + 1\n«¦for i in range(500): f(i)»",
    "used lru_cache": "@functools.cache\ndef f(x): return x\n«¦f(1)»",
    "used singledispatch": "f = functools.singledispatch(lambda x: 0)\n«¦f(1)»",
    "used cached_property": "class C: p = functools.cached_property(lambda s: 1)\n"
    "roots = [C()]\n«¦roots[0].p»",
    "used flag": "class F(enum.Flag): A = 1; B = 2\nroots = [Whole(F)]\n«¦F.A | F.B, ~F.A»",
    "used context": "K = decimal.Context()\nf = lambda: K\n«¦K.divide(1, 3)»",
    "copied instance": "class C: ...\nroots = [Whole(C)]\n«¦__import__('copy').copy(C())»",
    "used aggregate": "class A(Aggregate):\n @event('E')\n def m(self): ...\nroots = [Whole(A)]\n«¦A().m()»",
    "used model": "class f(pydantic.BaseModel): a: 'B'\nclass B(pydantic.BaseModel): ...\n«¦f(a={})»",
    "environment": "def f(): return os.environ['A'], os.environ, sys.argv, sys.modules",
}
STATE = [
    "logging.getLogger('«a¦b»')",
    "type('L', (logging.Logger,), {})('«a¦b»')",
    "threading.Lock()",
    "sqlite3.connect(':memory:')",
    "itertools.count(«1¦2»)",
    "iter([«1¦2»])",
    "random.Random(«1¦2»)",
    "random.Random(«1¦2»).random",
    "object()",
    "__import__('pathlib').Path('/«a¦b»/rates.csv')",
    "{object(), object()}",
]


def reading(values):
    return {value: f"K = {value}\ndef f(): return K" for value in values}


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=list(table))


@cases(CHANGES | reading(VALUES))
def test_an_edit_that_may_change_a_result_changes_the_digest(case, load):
    old, again, new = (code_digest(load(version(case, side))) for side in (1, 1, 2))
    assert old == again
    assert old != new


@cases(SAME | reading(STATE))
def test_any_other_edit_keeps_the_digest(case, load):
    assert code_digest(load(version(case, 1))) == code_digest(load(version(case, 2)))


def test_no_code_of_a_reached_object_is_run():
    calls = []

    def refuse(*arguments):
        calls.append(arguments)
        raise RuntimeError

    names = ["__getattribute__", "__repr__", "__eq__", "__reduce_ex__", "__iter__", "__len__", "__bool__"]
    members = dict.fromkeys(names, refuse)
    meta = type("Meta", (type,), members | {"__hash__": refuse})
    cls = meta("Refusing", (dict,), members | {"__hash__": lambda self: 1})
    value = cls()
    value["cycle"] = [value, {value}]
    assert code_digest([value, cls, Whole(cls), lambda: (value.a, value["b"], cls.c), None])
    assert len(calls) == 0


TAX = """
RATE = «1¦2»
def due(): return RATE
def other(): return 0
"""
USES = [
    "from PACKAGE.tax import due\ndef f(): return due()",
    "from . import tax\ndef f(): return tax.due()",
    "import PACKAGE.tax\ndef f(): return PACKAGE.tax.RATE",
    "def f():\n from PACKAGE.tax import other as _, due\n return due()",
    "def f():\n from .tax import due\n return lambda: due()",
    "def f():\n from . import tax\n return tax.RATE",
    "def f():\n import PACKAGE.tax\n return PACKAGE.tax.due()",
    "def f():\n import PACKAGE.tax as tax\n return tax.due()",
    "from . import tax\ndef f(name): return getattr(tax, name)()",
]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a package, in place of any earlier one of that name, and gives its function `rules.f`."""

    def forget():
        for name in [name for name in sys.modules if name.startswith("installed_")]:
            del sys.modules[name]

    def install(rules, tax, package="installed_shop", directory="src"):
        root = tmp_path / str(next(numbers)) / directory
        (root / package).mkdir(parents=True)
        for name, source in {"__init__": "", "rules": rules, "tax": tax}.items():
            (root / package / f"{name}.py").write_text(source.replace("PACKAGE", package))
        forget()
        monkeypatch.syspath_prepend(root)
        return importlib.import_module(f"{package}.rules").f

    yield install
    forget()


@pytest.mark.parametrize("directory", ["src", "site-packages"])
@pytest.mark.parametrize("rules", USES)
def test_what_is_used_of_another_module_counts(rules, directory, install):
    old, new = (code_digest([install(rules, version(TAX, side), directory=directory)]) for side in (1, 2))
    assert old != new


@pytest.mark.parametrize("rules", USES[:3] + USES[4:-1])
def test_the_rest_of_another_module_does_not_count(rules, install):
    tax = version(TAX, 1)
    assert code_digest([install(rules, tax)]) == code_digest([install(rules, tax.replace("0", "5"))])


@pytest.mark.parametrize("rules", USES[:6] + USES[7:])
def test_a_package_may_be_renamed_and_installed(rules, install):
    tax = version(TAX, 1)
    before = code_digest([install(rules, tax)])
    assert code_digest([install(rules, tax, "installed_store", "site-packages")]) == before


def test_an_installed_package_that_defines_no_root_is_a_library(install):
    def digest(side):
        function = install(USES[0], version(TAX, side), directory="site-packages")
        return code_digest([lambda: function()])

    assert digest(1) == digest(2)


def test_a_library_that_a_function_imports_is_not_loaded(load):
    assert code_digest(load("def f():\n import this\n return this.s"))
    assert "this" not in sys.modules


PROGRAM = """
class Colour(enum.Enum): RED = "r"; GREEN = "g"; BLUE = "b"
@dataclass(frozen=True)
class Money: amount: int; currency: str
class A(msgspec.Struct): a: frozenset = frozenset("abcdef")
class B(pydantic.BaseModel): b: set[str] = set("abcdef")
TABLES = [set(Colour), {A, B, Money}, {Money(1, each) for each in "abcdef"}]
TABLES += [{frozenset("ab"), frozenset("cd")}, __import__("rpds").HashTrieMap(dict.fromkeys("abcdef"))]
STEPS = {lambda: 1, lambda: 2, *(functools.partial(max, each) for each in "abc")}
def f(x): return x in {"a", "b", "c", ("d", "e")}, TABLES, STEPS, logging.getLogger(__name__)
"""


def test_every_process_gives_the_same_digest(tmp_path, load):
    script = tmp_path / "script.py"
    ending = "from wowquery.model.versions.code_digest import code_digest\nprint(code_digest([f]))"
    script.write_text(PRELUDE + PROGRAM + ending)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    processes = [
        subprocess.Popen(
            [sys.executable, script], env=environment | {"PYTHONHASHSEED": seed}, stdout=subprocess.PIPE
        )
        for seed in "12"
    ]
    assert {process.communicate()[0].decode().strip() for process in processes} == {
        code_digest(load(PROGRAM))
    }
