"""The texts of start scripts, service files and the proxy's configuration."""

from pathlib import Path

from jinja2 import StrictUndefined, Template


def render(template: str, **values: object) -> bytes:
    text = Path(__file__).with_name(template).read_text(encoding="utf-8")
    loaded: Template = Template(text, undefined=StrictUndefined, keep_trailing_newline=True)
    return loaded.render(values).encode()
