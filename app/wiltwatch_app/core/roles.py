"""The roles. This module has no heavy imports, because the CLI imports it for its help text."""

from enum import StrEnum


class Role(StrEnum):
    """A station and a crew have disjoint permissions. A reviewer has both, and an admin has all."""

    STATION = "station"
    CREW = "crew"
    REVIEWER = "reviewer"
    ADMIN = "admin"

    def has_permissions_of(self, other: Role) -> bool:
        return self in (other, Role.ADMIN) or (self == Role.REVIEWER and other != Role.ADMIN)
