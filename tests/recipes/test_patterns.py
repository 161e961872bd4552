"""Patterns and templates, by example and against regular expressions."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.arrays import filled
from support.properties import examples

from lightconv.families import library
from lightconv.recipes.matching import Matcher
from lightconv.recipes.pattern import Invalid, Pattern
from lightconv.recipes.template import Template

TABLES = {"leaf": {"gamma": "weight"}, "t": {"a": "A", "ab": "B", "b/": "C", "1": "D"}}


@pytest.mark.parametrize(
    ("match", "to", "name", "expected"),
    [
        ("a/{x}/c", "{x}", "a/b/c", "b"),
        ("a/{x}", "{x}", "a/b/c", None),
        ("a/b", "x", "a/bc", None),
        ("a/**", "x", "a/b/c", "x"),
        ("{rest:**}/k", "{rest:dots}.w", "a/b/k", "a.b.w"),
        ("{a}_{b}", "{b}-{a}", "x_y_z", "z-x_y"),
        ("l{n:int}", "{n*2+1}", "l007", "15"),
        ("l{n:int}", "{n}", "l٣", None),
        ("l{n:1..3}", "{n-1}", "l3", "2"),
        ("l{n:1..3}", "{n}", "l30", None),
        ("l{n:000..}", "{n}", "l012", "12"),
        ("l{n:000..}", "{n}", "l12", None),
        ("{:|hub/}{x:q|qk}", "{x}", "hub/qk", "qk"),
        ("bn/{x:leaf}", "bn.{x}", "bn/gamma", "bn.weight"),
        ("_[mask].{{x}}", "{{y}}", "_[mask].{x}", "{y}"),
        ("l{n:int}", "{n//2}.{n%2+1}", "l5", "2.2"),
        ("l{n:int}", "{(n-1)//2} {n-1//2} {2*n%4}", "l5", "2 5 2"),
        ("{a:int}_{b:int}", "{a*3+b}", "2_1", "7"),
        ("conv2d{n:_int}/k", "{n}", "conv2d/k", "0"),
        ("conv2d{n:_int}/k", "{n}", "conv2d_12/k", "12"),
        ("conv2d{n:_int}/k", "{n}", "conv2d_/k", None),
        ("conv2d{n:_int}/k", "{n}", "conv2d1/k", None),
        ("conv2d{n:_int}_bn", "{n}", "conv2d_bn", "0"),
        ("conv2d{n:_1..2}", "{n}", "conv2d", None),
        ("conv2d{n:_0..2}", "{n}", "conv2d_3", None),
        ("l{n:int}", "dense{n:_int} dense{n+1:_int}", "l0", "dense dense_1"),
        ("a.b", "x", "a/b", None),
        ("**a**a**a**a**a**a**b**", "x", "a" * 4000, None),
    ],
    ids=lambda value: str(value)[:20],
)
def test_patterns(match, to, name, expected):
    pattern = Pattern(match, TABLES)
    captures = pattern.match(name, TABLES)
    assert (
        None if captures is None else Template(to, pattern).render(captures, TABLES)
    ) == expected


@pytest.mark.parametrize(
    ("match", "operand", "name", "expected"),
    [
        ("l{n:int}", "m{n} m{n+1} m{n:int}", "l007", "m007 m008 m7"),
        ("l{n:000..}", "m{n-1}", "l100", "m099"),
        ("bn{n:_int}", "conv{n} conv{n+1} conv_{n:int}", "bn", "conv conv_1 conv_0"),
        ("bn{n:_int}", "conv{n} conv{n-1}", "bn_1", "conv_1 conv"),
        ("{x:leaf}", "{x} {x:value}", "gamma", "gamma weight"),
    ],
)
def test_an_operand_is_spelt_as_the_source_spells_it(match, operand, name, expected):
    pattern = Pattern(match, TABLES)
    template = Template(operand, pattern, names_source=True)
    assert template.render(pattern.match(name, TABLES), TABLES) == expected


@pytest.mark.parametrize(
    "to",
    ["{n//0}", "{n%n}", "{n/2}", "{n**2}", "{(n}", "{n+}", "{3}", "{x+1}", "{n:value}", "{n:y}"],
)
def test_what_is_no_formula_is_refused(to):
    with pytest.raises(Invalid):
        Template(to, Pattern("{x}_{n:int}"))


TEXT = st.text("ab/1", max_size=3)
DIGITS = st.text("012", min_size=1, max_size=2)
# Each piece of a pattern, with its regular expression and the texts that may stand in its place.
OPEN = {
    "a": ("a", st.just("a")),
    "/": ("/", st.just("/")),
    "1": ("1", st.just("1")),
    "{{.": (r"\{\.", st.just("{.")),
    "*b": ("([^/]*)b", TEXT.map("{}b".format)),
    "**a": ("(.*)a", TEXT.map("{}a".format)),
    "{}": ("([^/]+)", TEXT),
    "{:**}": ("(.+)", TEXT),
    "{:int}": (r"(\d+)(?!\d)", DIGITS),
}
PIECES = OPEN | {
    "{:2..11}": (r"([2-9]|1[01])(?!\d)", DIGITS),
    "{:01..}": (r"(0[1-9]|[1-9]\d+)(?!\d)", DIGITS),
    "{:|a|ab}": ("(|a|ab)", TEXT),
    "{:t}": ("(a|ab|b/|1)", st.sampled_from([*TABLES["t"], "b"])),
}


def patterns(pieces):
    return st.lists(st.sampled_from(list(pieces)), min_size=1, max_size=4)


def name_near(data, pieces):
    return "".join(data.draw(PIECES[piece][1]) for piece in pieces)


def regex(pieces):
    return "".join(PIECES[piece][0] for piece in pieces)


@examples(100)
@given(patterns(PIECES), st.data())
def test_a_pattern_takes_the_names_that_its_regular_expression_does(pieces, data):
    name = name_near(data, pieces)
    pattern = Pattern("".join(pieces), TABLES)
    captures = pattern.match(name, TABLES)
    assert (captures is None) == (re.fullmatch(regex(pieces), name) is None)
    if captures is not None:
        assert pattern.name_for(captures) == name


@examples(100)
@given(patterns(OPEN), st.data())
def test_earlier_placeholders_take_more(pieces, data):
    name = name_near(data, pieces)
    greedy = re.fullmatch(regex(pieces), name)
    assert Pattern("".join(pieces)).match(name, {}) == (greedy and greedy.groups())


@examples(100)
@given(st.text("ab/.", min_size=1), st.integers(0, 999), st.integers(0, 9), st.integers(0, 9))
def test_a_template_fills_in_text_and_arithmetic(path, number, factor, addend):
    pattern = Pattern("{p:**}-{n:int}")
    template = Template(f"{{p:dots}} {{n*{factor}+{addend}}} {{p}}", pattern)
    found = template.render(pattern.match(f"{path}-{number:04}", {}), {})
    assert found == f"{path.replace('/', '.')} {number * factor + addend} {path}"


@examples(100)
@given(st.lists(st.tuples(patterns(OPEN), patterns(OPEN)), min_size=1, max_size=3), st.data())
def test_the_first_rule_wins_through_layers_and_among_many(rules, data):
    text = "format = 1\n"
    for number, (outer, _) in enumerate(rules):
        text += f'[[rule]]\nmatch = "{"".join(outer)}"\nuse = "l{number}"\n'
    text += '[[rule]]\nmatch = "never"\nto = "x"\n' * data.draw(st.sampled_from([0, 33]))
    text += "[layers]\n"
    for number, (_, inner) in enumerate(rules):
        text += f'l{number} = [{{ match = "{"".join(inner)}", to = "{number}" }}]\n'
    matcher = Matcher(library.from_text(text, "r"), [], {})
    for outer, inner in rules:
        name = name_near(data, outer + inner)
        takers = [at for at, (a, b) in enumerate(rules) if re.fullmatch(regex(a + b), name)]
        match = matcher.find(name, ())
        targets = [match.rule.targets[0].name.render((), {})] if match else []
        assert targets == [str(at) for at in takers[:1]]


def test_a_star_and_a_space_can_stand_for_themselves(checkpoint, recipe, convert):
    source = checkpoint(filled({"a*": 1, "ab": 1}))
    rule = '[[rule]]\nmatch = "a{*}"\nto = "{ }{*}"'
    assert list(convert(source, recipe=recipe(rule), unmatched="drop")) == [" *"]
