"""Parsing of an XMP packet into flat names and values."""

import io
import math
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree


class Xmp:
    """XMP values keyed by `prefix:Name`, and structure fields by `prefix:Parent/Field`.

    Keys use the prefix, since manufacturers keep their prefixes but change their namespace URIs.
    """

    def __init__(self, packet: bytes) -> None:
        self._values: dict[str, str] = {}
        self._items: dict[str, list[str]] = {}
        self._prefixes: dict[str, str] = {}
        start, end = packet.find(b"<"), packet.rfind(b">") + 1
        events = ElementTree.iterparse(io.BytesIO(packet[start:end]), events=("start-ns", "start", "end"))
        parents: list[str] = []
        try:
            for event, item in events:
                if event == "start-ns":
                    self._prefixes[item[1]] = item[0]
                else:
                    self._handle_event(event, item, parents)
        except ParseError, DefusedXmlException:
            # Malformed XMP does not invalidate the photo. Values parsed before the error are kept.
            pass

    def _handle_event(self, event: str, element: Element, parents: list[str]) -> None:
        name = self._qualify_name(element.tag)
        is_syntax = name.startswith(("rdf:", "x:"))
        if event == "start":
            if not is_syntax:
                parents.append(name)
            for attribute, value in element.attrib.items():
                self._store_value([*parents, self._qualify_name(attribute)], value)
        elif not is_syntax:
            self._store_value(parents, element.text or "")
            parents.pop()
        elif name == "rdf:li" and len(parents) == 1:
            self._items.setdefault(parents[0], []).append((element.text or "").strip())

    def _qualify_name(self, tag: str) -> str:
        namespace_uri, _, local_name = tag.lstrip("{").rpartition("}")
        return f"{self._prefixes.get(namespace_uri, '')}:{local_name}"

    def _store_value(self, path: list[str], value: str) -> None:
        if value.strip():
            name = "/".join([path[0], *(field.partition(":")[2] for field in path[1:])])
            self._values.setdefault(name, value.strip())

    def get_text(self, *names: str) -> str | None:
        """Return the value of the first of `names` that is present, or None."""
        return next((self._values[name] for name in names if name in self._values), None)

    def get_items(self, *names: str) -> list[str]:
        """Return the first of `names` that is present, as the items of an array or comma-separated text."""
        items = next((self._items[name] for name in names if name in self._items), None)
        return items or [item.strip() for item in (self.get_text(*names) or "").split(",") if item]

    def get_number(self, *names: str) -> float | None:
        """Like `get_text`, but parse the value as a decimal or a fraction. Return None if it is invalid."""
        numerator, _, denominator = (self.get_text(*names) or "").partition("/")
        try:
            value = float(numerator) / float(denominator or 1)
        except ValueError, ZeroDivisionError:
            return None
        return value if math.isfinite(value) else None
