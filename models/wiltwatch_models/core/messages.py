"""User-facing messages as data: English text with a stable code and named fields."""

import re
from collections.abc import Iterable
from string.templatelib import Interpolation, Template, convert
from typing import Any, Self, TypedDict

SEQUENCE_CODE = "sequence"


class MessageData(TypedDict):
    """An error or a note. `code` is null for text that was stored before codes existed."""

    code: str | None
    fields: dict[str, Any]
    text: str


class Message(str):
    """The English text of an error or a note, with the `code` and JSON `fields` for translating it."""

    code: str | None
    fields: dict[str, Any]

    def __new__(cls, code: str, template: Template) -> Self:
        """Format `template` like an f-string. Each interpolation is a field, named after its expression."""
        text = "".join(part if isinstance(part, str) else _format_value(part) for part in template)
        fields = {get_field_name(part.expression): _get_field_value(part) for part in template.interpolations}
        return cls.from_data({"code": code, "fields": fields, "text": text})

    @classmethod
    def from_data(cls, data: MessageData) -> Self:
        message = str.__new__(cls, _replace_surrogates(data["text"]))
        message.code, message.fields = data["code"], data["fields"]
        return message

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Return `text` if it is a `Message`, and otherwise a message with no code."""
        return text if isinstance(text, cls) else cls.from_data({"code": None, "fields": {}, "text": text})

    def to_data(self) -> MessageData:
        return {"code": self.code, "fields": self.fields, "text": str(self)}

    def replace_value(self, old: str, new: str) -> Self:
        """Return a copy with `new` in place of `old`, in each field that equals it and once in the text."""
        fields = {name: new if value == old else value for name, value in self.fields.items()}
        return self.from_data({"code": self.code, "fields": fields, "text": self.replace(old, new, 1)})

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_data, (self.to_data(),)


def join_messages(messages: Iterable[str]) -> Message | None:
    """Return `messages` as one message of consecutive sentences, or None if there are none."""
    parts = [part for message in messages for part in split_messages(Message.from_text(message))]
    if len(parts) < 2:
        return parts[0] if parts else None
    fields = {"messages": [part.to_data() for part in parts]}
    return Message.from_data({"code": SEQUENCE_CODE, "fields": fields, "text": " ".join(parts)})


def split_messages(message: Message | None) -> list[Message]:
    """Return the messages that `join_messages` combined into `message`."""
    if message and message.code == SEQUENCE_CODE:
        return [Message.from_data(data) for data in message.fields["messages"]]
    return [message] if message else []


def get_field_name(expression: str) -> str:
    """Return the field name for an `expression`, such as `tree_number` for `self.tree.number`."""
    words = re.findall(r"[a-z0-9]+", re.sub(r"\[.*?]", "", expression).lower())
    return "_".join(word for word in words if word != "self")


def _format_value(part: Interpolation[Any]) -> str:
    values = part.value if isinstance(part.value, list | tuple) else [part.value]
    return ", ".join(format(convert(value, part.conversion), part.format_spec) for value in values)


def _get_field_value(part: Interpolation[Any]) -> Any:
    if isinstance(part.value, list | tuple):
        return [_to_json_value(value, part.format_spec) for value in part.value]
    return _to_json_value(part.value, part.format_spec)


def _to_json_value(value: object, format_spec: str) -> Any:
    """Return a nested message as data, a number as `format_spec` rounds it, and any other value as text."""
    if isinstance(value, Exception) and value.args and isinstance(value.args[0], Message):
        value = value.args[0]
    if isinstance(value, Message):
        return value.to_data()
    text = format(value, format_spec)
    if not isinstance(value, str) and re.fullmatch(r"[-+]?\d[\d,]*(\.\d+)?(e[-+]\d+)?", text):
        number_text = text.replace(",", "")
        return int(number_text) if number_text.lstrip("+-").isdigit() else float(number_text)
    return _replace_surrogates(text)


def _replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON input and file names can contain and UTF-8 cannot encode."""
    return text.encode(errors="replace").decode()
