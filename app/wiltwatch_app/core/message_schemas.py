"""The API representations of errors and notes."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, GetPydanticSchema, computed_field
from pydantic_core import core_schema

from wiltwatch_models.core.messages import Message, MessageData, split_messages


def _parse_message(value: Any) -> Message:
    return Message.from_text(value) if isinstance(value, str) else Message.from_data(value)


def _dump_message(value: str) -> MessageData:
    return Message.from_text(value).to_data()


def _build_schema(wire_schema: core_schema.CoreSchema, serialize: Any) -> core_schema.CoreSchema:
    serialization = core_schema.plain_serializer_function_ser_schema(serialize, return_schema=wire_schema)
    return core_schema.no_info_plain_validator_function(
        _parse_message, json_schema_input_schema=wire_schema, serialization=serialization
    )


# A `Message` that is serialized as its English text.
MessageText = Annotated[Message, GetPydanticSchema(lambda *_: _build_schema(core_schema.str_schema(), str))]
# A `Message` that is serialized as {"code", "fields", "text"}.
MessageInfo = Annotated[
    Message,
    GetPydanticSchema(lambda _, build: _build_schema(build.generate_schema(MessageData), _dump_message)),
]


class ErrorReport(BaseModel):
    error: MessageText | None = Field(examples=[None])

    @computed_field(description="`error`, with its code and fields.")  # type: ignore[prop-decorator]
    @property
    def error_info(self) -> MessageData | None:
        return _dump_message(self.error) if self.error else None


class NoteReport(BaseModel):
    note: MessageText | None = Field(description="What was assumed or left unused.", examples=[None])

    @computed_field(description="Each part of `note`, with its code and fields.")  # type: ignore[prop-decorator]
    @property
    def notes(self) -> list[MessageData]:
        return [note.to_data() for note in split_messages(self.note)]
