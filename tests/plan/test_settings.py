"""The settings check themselves, and survive an output's metadata."""

import pytest

from lightconv import UsageError
from lightconv.plan.settings import Settings


def test_equal_settings_give_equal_text():
    first = Settings(options={"many": [1, 2], "on": True}, include=["b", "a", "b"], exclude="c")
    second = Settings(options={"on": "true", "many": "1,2"}, include=("a", "b"), exclude=["c"])
    assert first.to_json() == second.to_json()


def test_they_come_back_from_json():
    settings = Settings(ema=True, include=["a"], dtype="float16", dequantize=True)
    assert Settings.from_json(settings.to_json()) == settings


def test_what_is_lacking_has_its_default():
    assert Settings.from_json('{"ema": true}') == Settings(ema=True)


@pytest.mark.parametrize("text", ["", "[]", '{"other": 1}', '{"dtype": "int8"}', '{"include": 1}'])
def test_other_text_is_a_value_error(text):
    with pytest.raises(ValueError):
        Settings.from_json(text)


def test_a_wrong_choice_gets_the_nearest():
    with pytest.raises(UsageError, match="Did you mean 'keep'"):
        Settings(unmatched="kep")
