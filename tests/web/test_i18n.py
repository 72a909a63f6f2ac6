import re
from collections import Counter

from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po

from testing.message_catalog import find_catalog_problems, find_uncoded_messages
from wiltwatch_models.core.messages import Message, join_messages
from wiltwatch_web.display_names import get_display_labels
from wiltwatch_web.i18n import LOCALE_DIR, load_catalog, translate_message

EXTRACTION_METHODS = [("**.py", "python"), ("**.html", "jinja2"), ("**.js", "javascript")]
EXTRACTION_OPTIONS = {"**.js": {"parse_template_string": "true"}}


def test_chinese_catalogs_contain_exactly_the_used_messages():
    used_messages = {
        message if isinstance(message, str) else message[0]
        for _, _, message, _, _ in extract_from_dir(LOCALE_DIR.parent, EXTRACTION_METHODS, EXTRACTION_OPTIONS)
    }
    assert used_messages ^ set(load_catalog("zh-Hans")) == set()
    message_counts = Counter(
        message.id
        for path in (LOCALE_DIR / "zh_Hans").glob("*.po")
        for message in read_po(path.read_text("utf-8").splitlines())
        if message.id
    )
    assert [message for message, count in message_counts.items() if count > 1] == []


def test_translations_preserve_placeholders():
    for english, chinese in load_catalog("zh-Hans").items():
        assert set(re.findall(r"%\(\w+\)s", chinese)) == set(re.findall(r"%\(\w+\)s", english)), english


def test_coded_messages_have_translations_with_the_same_fields():
    assert list(find_catalog_problems()) == []


def test_messages_that_can_reach_a_page_have_codes():
    assert list(find_uncoded_messages()) == []


def test_python_and_javascript_translate_messages_identically(open_page):
    resource, resource_id, job_id = "job", 7, 3
    error = Message("not_found", t"There is no {resource} {resource_id}.")
    retry_note = Message("webhook_will_retry", t"It will be sent again.")
    cases = {
        "没有编号为 7 的作业。": error,
        "作业 3：没有编号为 7 的作业。稍后会重新发送。": Message(  # noqa: RUF001
            "webhook_failed", t"{job_id} {error} {retry_note}"
        ),
        "稍后会重新发送。 Stored by 0.1.0.": join_messages([retry_note, "Stored by 0.1.0."]),
        "Stored with other fields.": Message("not_found", t"Stored with other fields."),
    }
    messages, labels = [message.to_data() for message in cases.values()], get_display_labels("zh-Hans")
    assert [translate_message(message, "zh-Hans", labels) for message in messages] == list(cases)
    page = open_page()
    page.goto("/ui/account?language=zh-Hans")
    script = (
        "async (items) => items.map((await import('/ui/static/any/js/server-messages.js')).formatMessage)"
    )
    assert page.evaluate(script, messages) == list(cases)
