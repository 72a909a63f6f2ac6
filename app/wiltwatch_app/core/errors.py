"""The service's errors. `wiltwatch_app.api.error_handlers` maps each class to an HTTP status."""

from wiltwatch_models.core.errors import WiltwatchError as WiltwatchError


class UnauthenticatedError(WiltwatchError):
    """The credentials are missing or invalid."""


class ForbiddenError(WiltwatchError):
    """The caller lacks permission."""


class NotFoundError(WiltwatchError):
    """The resource does not exist, or is hidden from the caller."""


class ConflictError(WiltwatchError):
    """The resource's current state does not allow the operation."""


class TooLargeError(WiltwatchError):
    """The input exceeds a documented limit."""


class UnsupportedMediaError(WiltwatchError):
    """The request body has the wrong media type."""


class InvalidInputError(WiltwatchError):
    """A parameter or a file is invalid."""


class TooManyAttemptsError(WiltwatchError):
    """A rate limit was reached."""


class ChecksumError(WiltwatchError):
    """Received bytes do not match their checksum."""


class UnavailableError(WiltwatchError):
    """A transient failure: the same operation may succeed later."""


class DiskFullError(WiltwatchError):
    """The disk has no free space for the operation."""


def make_not_found_error(resource: str, resource_id: int) -> NotFoundError:
    return NotFoundError("not_found", t"There is no {resource} {resource_id}.")
