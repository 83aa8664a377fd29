"""Requests that are compiled once for each shape."""

import gc
import weakref

from wowquery.stores.shared.templates import Templates, holds, operand


class Compiler:
    def __init__(self):
        self.runs = 0

    def __call__(self, values):
        self.runs += 1
        limit = [{"limit": operand(values, 1, int)}] if holds(values, 1, bool) else []
        return {"from": "orders", "stages": [{"name": operand(values, 0, str.upper)}, *limit]}


def test_a_shape_is_compiled_once_for_each_outcome_of_its_tests():
    templates, compiler = Templates(), Compiler()
    operands = [("a", 1), ("b", 0), ("c", 2), ("d", 0), ("e", 3)]
    requests = [templates.compiled("shape", values, compiler) for values in operands]
    assert requests == list(map(Compiler(), operands))
    assert compiler.runs == 2


def test_a_compiler_that_reads_an_operand_itself_runs_every_time():
    def compiler(values):
        return {values[0]: operand(values, 1, str)}

    templates = Templates()
    assert [templates.compiled("shape", each, compiler) for each in ("a1", "b2")] == [{"a": "1"}, {"b": "2"}]


def test_no_operand_is_kept():
    class Secret:
        pass

    templates, secret = Templates(), Secret()
    templates.compiled("filled", [secret], lambda values: [operand(values, 0, lambda it: it)])
    templates.compiled("read", [secret], lambda values: [values[0]])
    kept = weakref.ref(secret)
    del secret
    gc.collect()
    assert kept() is None
