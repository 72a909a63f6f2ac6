"""The root of the exception hierarchy of all packages, and the errors of the model code."""

from string.templatelib import Template
from typing import Any

from wiltwatch_models.core.messages import Message


class WiltwatchError(Exception):
    """An expected failure, whose message states the cause and the remedy.

    The API responds with problem details, a command prints the message, and a task fails without retry.
    """

    def __init__(self, code_or_message: str, template: Template | None = None, /) -> None:
        """Take a code and a t-string, an existing `Message`, or plain text if only a command prints it."""
        self.message = Message(code_or_message, template) if template else Message.from_text(code_or_message)
        super().__init__(self.message)

    @property
    def code(self) -> str | None:
        return self.message.code

    @property
    def fields(self) -> dict[str, Any]:
        return self.message.fields


class ModelError(WiltwatchError):
    """A model or a data set cannot be used."""


class LimitError(ModelError):
    """A data set exceeds a documented limit."""
