"""Language negotiation and gettext catalogue loading."""

import re
from collections.abc import Mapping
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

from babel.messages import Catalog
from babel.messages import Message as CatalogEntry
from babel.messages.mofile import write_mo
from babel.messages.pofile import read_po
from babel.support import Translations
from fastapi import Request
from jinja2 import pass_context
from jinja2.runtime import Context

from wiltwatch_models.core.messages import SEQUENCE_CODE, MessageData

LOCALE_DIR = Path(__file__).parent / "locale"
LANGUAGES = {"en": "English", "zh-Hans": "中文"}
LANGUAGE_COOKIE = "wiltwatch_language"
PLACEHOLDER = re.compile(r"%\((\w+)\)s")


def get_request_language(request: Request) -> str:
    """Return the language of the query or cookie, else the first supported one in Accept-Language."""
    for selected_language in (request.query_params.get("language"), request.cookies.get(LANGUAGE_COOKIE)):
        if selected_language in LANGUAGES:
            return selected_language
    languages_by_prefix = {code[:2]: code for code in LANGUAGES}
    accepted_prefixes = (
        entry.strip()[:2].lower() for entry in request.headers.get("accept-language", "").split(",")
    )
    return next(
        (languages_by_prefix[prefix] for prefix in accepted_prefixes if prefix in languages_by_prefix), "en"
    )


@cache
def read_catalog_entries(language: str) -> list[CatalogEntry]:
    """Return the entries of the language's .po files. The context of an error or a note is its code."""
    entries: list[CatalogEntry] = []
    for path in sorted((LOCALE_DIR / language.replace("-", "_")).rglob("*.po")):
        with path.open("rb") as file:
            entries += (entry for entry in read_po(file, charset="utf-8") if entry.id and entry.string)
    return entries


@cache
def load_translations(language: str) -> Translations:
    catalog, compiled_catalog = Catalog(language.replace("-", "_"), fuzzy=False), BytesIO()
    for entry in read_catalog_entries(language):
        catalog[entry.id] = entry
    write_mo(compiled_catalog, catalog)
    return Translations(BytesIO(compiled_catalog.getvalue()))


@cache
def load_catalog(language: str) -> dict[str, str]:
    """Return the interface's translations by message id, for scripts. Chinese has only one plural form."""
    return {
        _get_first_form(entry.id): _get_first_form(entry.string or "")
        for entry in read_catalog_entries(language)
        if not entry.context
    }


@cache
def load_server_messages(language: str) -> dict[str, str]:
    """Return the translations of errors and notes by code."""
    return {entry.context: str(entry.string) for entry in read_catalog_entries(language) if entry.context}


def _get_first_form(forms: str | list[str] | tuple[str, ...]) -> str:
    return forms if isinstance(forms, str) else forms[0]


@pass_context
def gettext(template_context: Context, message: str) -> str:
    return load_translations(template_context["language"]).gettext(message)


@pass_context
def ngettext(template_context: Context, singular: str, plural: str, count: int) -> str:
    return load_translations(template_context["language"]).ngettext(singular, plural, count)


def translate_message(message: MessageData, language: str, labels: Mapping[str, Mapping[str, str]]) -> str:
    """Translate an error or a note, as `formatMessage` in server-messages.js does.

    Falls back to the English text if the code has no translation, or was stored with other fields. `labels`
    has the display labels of enum values, by the last word of a field's name.
    """

    def format_field(name: str, value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(format_field(name, item) for item in value)
        if isinstance(value, dict):
            return translate_message(value, language, labels)  # type: ignore[arg-type]
        return labels.get(name.rpartition("_")[2], {}).get(value, str(value))

    fields = message["fields"]
    if message["code"] == SEQUENCE_CODE:
        return " ".join(translate_message(part, language, labels) for part in fields["messages"])
    translation = load_server_messages(language).get(message["code"] or "")
    if not translation or not fields.keys() >= set(PLACEHOLDER.findall(translation)):
        return message["text"]
    return PLACEHOLDER.sub(lambda match: format_field(match[1], fields[match[1]]), translation)
