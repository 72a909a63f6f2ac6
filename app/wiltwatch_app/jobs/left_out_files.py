"""The record of files that a sender had, but did not send because Wiltwatch cannot read their kind."""

from typing import Self

from pydantic import BaseModel, Field, model_validator

from wiltwatch_app.core.names import Text
from wiltwatch_models.core.messages import Message

MAX_LEFT_OUT_NAMES = 1000


class LeftOutFiles(BaseModel):
    count: int = Field(ge=1, le=10**9, examples=[1])
    names: list[Text] = Field(
        max_length=MAX_LEFT_OUT_NAMES, description="The first of them.", examples=[["DJI_0412.DNG"]]
    )

    @model_validator(mode="after")
    def check_count(self) -> Self:
        if self.count < len(self.names):
            raise ValueError(Message("left_out_count_too_low", t"count is less than the number of names"))
        return self
