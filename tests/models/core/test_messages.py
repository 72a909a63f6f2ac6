import pickle
from types import SimpleNamespace

import numpy as np

from wiltwatch_models.core.errors import ModelError
from wiltwatch_models.core.messages import Message, join_messages, split_messages

MAX_FILES = 20_000


def test_message_formats_like_f_string_and_names_fields_after_expressions():
    self, cell, shift_m = SimpleNamespace(_tree=SimpleNamespace(number=7)), "0012", np.float32(3.26)
    message = Message("example", t"{self._tree.number} {cell[:3]!r} {shift_m:+.1f} {MAX_FILES:,}")
    assert (message, message.code) == ("7 '001' +3.3 20,000", "example")
    assert message.fields == {"tree_number": 7, "cell": "001", "shift_m": 3.3, "max_files": 20_000}


def test_message_fields_are_valid_json_for_non_finite_numbers_and_surrogates():
    value, name = float("nan"), "a\udcffb"
    message = Message("example", t"{value:g} {name}")
    assert (message, message.fields) == ("nan a?b", {"value": "nan", "name": "a?b"})


def test_message_nests_errors_and_lists():
    names = ["a", "b"]
    error = ModelError("inner", t"Choose from {names}.")
    message = Message("outer", t"Not imported. {error}")
    inner_data = {"code": "inner", "fields": {"names": ["a", "b"]}, "text": "Choose from a, b."}
    assert (message, message.fields) == ("Not imported. Choose from a, b.", {"error": inner_data})


def test_error_keeps_code_and_fields_when_pickled():
    error = pickle.loads(pickle.dumps(ModelError("example", t"Over {MAX_FILES}.")))
    assert (str(error), error.code, error.fields) == ("Over 20000.", "example", {"max_files": 20_000})


def test_split_messages_reverses_nested_join_messages():
    joined = join_messages([join_messages([Message("a", t"One."), "Two."]), Message("c", t"Three.")])
    assert joined == "One. Two. Three."
    assert [message.code for message in split_messages(joined)] == ["a", None, "c"]
    assert (join_messages([]), split_messages(None)) == (None, [])
