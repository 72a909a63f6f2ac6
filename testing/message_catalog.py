"""Compare the messages in the source code with the Chinese catalogue: `python -m testing.message_catalog`."""

import ast
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from wiltwatch_models.core.messages import get_field_name
from wiltwatch_web.i18n import PLACEHOLDER, read_catalog_entries

ROOT = Path(__file__).parent.parent
SOURCE_DIRECTORIES = ("app", "models", "web", "worker")
# Only commands print the errors of these modules, so they may be plain English.
COMMAND_ONLY_PATTERNS = (
    "app/*/backups/*",
    "app/*/db/database.py",
    "app/*/db/schema.py",
    "app/*/imagery/batch_detection.py",
    "models/*/core/variants.py",
    "models/*/evaluation/evaluators.py",
    "models/*/training/averaging.py",
    "worker/*/celery_app.py",
)
_MESSAGE_CALL = re.compile(r"Message|type\(\w+\)|.*(notes|warnings)\.append")
_SIMPLE_EXPRESSION = re.compile(r"[\w.]+(\[[^\]]*\][\w.]*)*")


@dataclass(frozen=True)
class SourceMessage:
    location: str
    code: str
    message_id: str
    expressions: tuple[str, ...]


@cache
def list_nodes() -> list[tuple[Path, ast.Call | ast.ClassDef]]:
    return [
        (path.relative_to(ROOT), node)
        for directory in SOURCE_DIRECTORIES
        for path in sorted((ROOT / directory).glob("wiltwatch_*/**/*.py"))
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Call | ast.ClassDef)
    ]


def iter_calls() -> Iterator[tuple[Path, ast.Call]]:
    return ((path, node) for path, node in list_nodes() if isinstance(node, ast.Call))


def extract_messages() -> Iterator[SourceMessage]:
    """Yield each call whose arguments are a string literal and a t-string."""
    for path, call in iter_calls():
        match call.args:
            case [ast.Constant(str(code)), ast.TemplateStr(parts)]:
                expressions = [
                    ast.unparse(part.value) for part in parts if isinstance(part, ast.Interpolation)
                ]
                message_id = "".join(map(_format_template_part, parts))
                yield SourceMessage(f"{path}:{call.lineno}", code, message_id, tuple(expressions))


def _format_template_part(part: ast.expr) -> str:
    if isinstance(part, ast.Interpolation):
        return f"%({get_field_name(ast.unparse(part.value))})s"
    return str(ast.literal_eval(part))


def find_catalog_problems(language: str = "zh-Hans") -> Iterator[str]:
    """Yield a description of each missing, stale, duplicated or inconsistent catalogue entry."""
    translations: dict[str, tuple[str, str]] = {}
    for entry in read_catalog_entries(language):
        if entry.context in translations:
            yield f"# {entry.context} has two catalogue entries."
        if entry.context:
            translations[entry.context] = str(entry.id), str(entry.string)
    message_ids: dict[str, str] = {}
    for message in extract_messages():
        yield from _find_expression_problems(message)
        if message.code not in message_ids:
            message_ids[message.code] = message.message_id
            yield from _find_translation_problems(message, *translations.get(message.code, ("", "")))
        elif message_ids[message.code] != message.message_id:
            yield f"# {message.location}: {message.code} is also the code of another sentence."
    for code in sorted(translations.keys() - message_ids.keys()):
        yield f"# {code} is in the catalogue, but not in the source code."


def _find_expression_problems(message: SourceMessage) -> Iterator[str]:
    expressions = set(message.expressions)
    for expression in expressions:
        if not _SIMPLE_EXPRESSION.fullmatch(expression):
            yield f"# {message.location}: assign {expression} to a variable, whose name becomes the field's."
    if len(set(map(get_field_name, expressions))) < len(expressions):
        yield f"# {message.location}: two expressions of {message.code} have the same field name."


def _find_translation_problems(message: SourceMessage, message_id: str, translation: str) -> Iterator[str]:
    if message_id != message.message_id or not translation:
        quoted_id = json.dumps(message.message_id, ensure_ascii=False)
        state = "changed" if translation else "missing"
        yield f'# {message.location}: {state}\nmsgctxt "{message.code}"\nmsgid {quoted_id}\nmsgstr ""\n'
    elif set(PLACEHOLDER.findall(translation)) != set(PLACEHOLDER.findall(message_id)):
        yield f"# The translation of {message.code} has other fields than its msgid."


def find_uncoded_messages() -> Iterator[str]:
    """Yield the location of each error or note that is built from plain text, and can reach a page."""
    error_names = {"HTTPException", *_list_error_names()}
    for path, call in iter_calls():
        function_name = ast.unparse(call.func)
        takes_message = function_name.rpartition(".")[2] in error_names or _MESSAGE_CALL.fullmatch(
            function_name
        )
        has_template = any(isinstance(argument, ast.TemplateStr) for argument in call.args)
        is_coded = len(call.args) == 2 and isinstance(call.args[0], ast.Constant) and has_template
        has_text = has_template or any(map(_is_plain_text, call.args))
        if (
            takes_message
            and has_text
            and not is_coded
            and not any(map(path.full_match, COMMAND_ONLY_PATTERNS))
        ):
            yield f"# {path}:{call.lineno}: {function_name} needs a literal code and a t-string."


def _list_error_names() -> set[str]:
    """Return the names of `WiltwatchError` and of all its subclasses in the source code."""
    classes = [node for _, node in list_nodes() if isinstance(node, ast.ClassDef)]
    names = {"WiltwatchError"}
    while new_names := {node.name for node in classes if names & set(map(ast.unparse, node.bases))} - names:
        names |= new_names
    return names


def _is_plain_text(node: ast.expr) -> bool:
    match node:
        case ast.Constant(str()) | ast.JoinedStr() | ast.BinOp() | ast.Call(ast.Name("str")):
            return True
        case ast.Call(ast.Attribute(value=operand)):
            return _is_plain_text(operand)
        case ast.IfExp(body=first, orelse=second) | ast.BoolOp(values=[first, second]):
            return _is_plain_text(first) or _is_plain_text(second)
    return False


if __name__ == "__main__":
    problems = [*find_catalog_problems(), *find_uncoded_messages()]
    print(*problems, sep="\n")
    sys.exit(bool(problems))
