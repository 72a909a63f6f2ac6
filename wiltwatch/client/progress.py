"""Progress callbacks of the client."""


class Progress:
    """Progress callbacks that do nothing. Subclass it and override the ones you need."""

    def expect(self, size_bytes: int) -> None:
        """Add `size_bytes` to the total number of bytes to process."""

    def advance(self, name: str, size_bytes: int) -> None:
        """Record `size_bytes` of file `name` as uploaded or already stored. Negative after a disconnect."""

    def say(self, message: str) -> None:
        """Report a user-facing `message`, such as a created job, a skipped file or a connection failure."""
