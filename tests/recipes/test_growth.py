"""Planning grows with the job. Work is counted in calls, which no busy machine can disturb."""

import cProfile
import pstats

import pytest
from support.arrays import filled

import lightconv


def table_keys(size):
    entries = "".join(f'k{n}x = "v{n}"\n' for n in range(size))
    rules = f'[[rule]]\nmatch = "a/{{k:big}}"\nto = "{{k}}"\n[tables.big]\n{entries}'
    return [f"a/k{n}x" for n in range(size)], rules, {}


def literal_includes(size):
    names = [f"w{n}" for n in range(size)]
    return names, '[[rule]]\nmatch = "{x}"\nto = "{x}"', {"include": names}


def rules_that_begin_with_a_placeholder(size):
    rules = "".join(f'[[rule]]\nmatch = "{{p}}/w{n}"\nto = "{n}"\n' for n in range(size))
    return [f"a/w{n}" for n in range(size)], rules, {}


def rules_between_placeholders(size):
    rules = "".join(f'[[rule]]\nmatch = "{{p}}/w{n}/{{q}}"\nto = "{n}"\n' for n in range(size))
    return [f"a/w{n}/b" for n in range(size)], rules, {}


def rules_with_operands(size):
    rule = '[[rule]]\nmatch = "a{0}"\nto = "{0}"\nif_present = "b{0}"\nops = [{{ add = "b{0}" }}]\n'
    names = [f"{letter}{n}" for letter in "ab" for n in range(size)]
    return names, "".join(map(rule.format, range(size))), {}


def operands_of_one_rule(size):
    operands = "".join(f'{{ from = "b{n}", ops = [{{ flip = 0 }}] }},\n' for n in range(size))
    join = f"{{ concat = {{ axis = 0, with = [\n{operands}] }} }}"
    rules = f'[[rule]]\nmatch = "a"\nto = "a"\nops = [{join}]'
    return ["a", *(f"b{n}" for n in range(size))], rules, {}


def rules_that_use_torch(size):
    rule = '[[rule]]\nmatch = "l{0}/"\nto = "{0}."\nuse = "torch"\nrequired = true\n'
    return [f"l{n}/bias" for n in range(size)], "".join(map(rule.format, range(size))), {}


def nested_layers(size):
    rules = """
    rule = [{ match = "ok", to = "ok" }, { match = "{p:**}/", use = "a" }]
    [layers]
    a = [{ match = "{p:**}/", use = "b" }]
    b = [{ match = "{p:**}/", use = "c" }]
    c = [{ match = "kernel", to = "w" }]
    """
    return ["ok", "x/" * size + "other"], rules, {"unmatched": "drop"}


@pytest.mark.parametrize(
    "job",
    [
        table_keys,
        literal_includes,
        rules_that_begin_with_a_placeholder,
        rules_between_placeholders,
        rules_with_operands,
        operands_of_one_rule,
        rules_that_use_torch,
        nested_layers,
    ],
)
def test_four_times_the_job_is_about_four_times_the_work(checkpoint, recipe, out, job):
    def calls(size):
        names, rules, settings = job(size)
        source, path = checkpoint(filled(dict.fromkeys(names, 1))), recipe(rules)
        with cProfile.Profile() as profile:
            lightconv.convert(source, out, recipe=path, dry_run=True, **settings)
        return pstats.Stats(profile).total_calls

    calls(2)  # The first run imports modules.
    assert calls(400) < 5 * calls(100)
