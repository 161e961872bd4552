"""A long dry run is folded, as far as that hides nothing."""

import json

import pytest
from support.arrays import filled

BLOCKS = {f"block_{n}/kernel": (2, 2) for n in range(1, 121)}


@pytest.fixture
def plan(checkpoint, recipe, cli):
    def run(shapes, target, *flags):
        rule = f'rule = [{{ match = "block_{{n:int}}/kernel", to = "{target}", permute = [1, 0] }}]'
        source = checkpoint(filled(shapes))
        return cli(source, "--recipe", recipe(rule), "--dry-run", "--quiet", *flags).stdout

    return run


def test_outputs_that_differ_only_in_their_numbers_share_a_line(plan):
    (line,) = plan(BLOCKS, "layers.{n-1}").strip().splitlines()
    assert line.startswith("layers.{0..119} ")
    assert "<- block_{1..120}/kernel [2, 2]  permute [1, 0]" in line


def test_another_shape_gets_a_line_of_its_own(plan):
    shown = plan(BLOCKS | {"block_7/kernel": (2, 3)}, "layers.{n}")
    assert "<- block_{1..6,8..120}/kernel [2, 2]" in shown
    assert "<- block_7/kernel [2, 3]" in shown


def test_a_pairing_out_of_order_is_spelt_out(plan):
    assert len(plan(BLOCKS, "layers.{120-n}").strip().splitlines()) == 120


def test_json_has_every_step(plan):
    assert len(json.loads(plan(BLOCKS, "layers.{n}", "--json"))["steps"]) == 120
