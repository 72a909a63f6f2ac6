"""Query models that reject unknown parameters: a misspelled filter would silently widen the result."""

from typing import Annotated, Any, ClassVar

from fastapi import Depends, Query
from pydantic import BaseModel, model_validator

from wiltwatch_app.core.errors import InvalidInputError
from wiltwatch_app.review.filters import TreeFilter
from wiltwatch_models.core.messages import Message


class ExactQuery(BaseModel):
    # The HTML error page of a download URL has a language switch, which adds `language` to that URL.
    ignored_parameters: ClassVar[tuple[str, ...]] = ("language",)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_parameters(cls, parameters: dict[str, Any]) -> dict[str, Any]:
        if unknown_names := parameters.keys() - {*cls.model_fields, *cls.ignored_parameters}:
            known_names = ", ".join(cls.model_fields) or Message("query_no_options", t"none")
            option = min(unknown_names)[:40]
            raise InvalidInputError(
                "query_unknown_option", t"This address has no option {option!r}. It takes {known_names}."
            )
        return parameters


class ExactFilter(ExactQuery, TreeFilter):
    pass


class PagedFilter(ExactFilter):
    ignored_parameters = (*ExactQuery.ignored_parameters, "limit", "after")


def _reject_query_parameters(_query: Annotated[ExactQuery, Query()]) -> None:
    pass


NoOptions = Annotated[None, Depends(_reject_query_parameters)]
