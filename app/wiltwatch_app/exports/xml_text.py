"""Users' text in the XML formats: KML, GPX and XLSX."""

import re
from xml.sax.saxutils import escape

XML_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'
# XML cannot represent these characters, and one of them in a note would make the whole file unparsable.
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def replace_invalid_characters(text: str) -> str:
    return _INVALID_XML_CHARACTERS.sub(" ", text)


def escape_xml(text: str) -> str:
    return escape(replace_invalid_characters(text))
