"""Translation of the errors of `wiltwatch_models` for an uploaded file."""

from collections.abc import Iterator
from contextlib import contextmanager

from wiltwatch_app.core.errors import InvalidInputError, TooLargeError
from wiltwatch_models.core.errors import LimitError, ModelError


@contextmanager
def translate_model_errors() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise (TooLargeError if isinstance(error, LimitError) else InvalidInputError)(error.message) from None
