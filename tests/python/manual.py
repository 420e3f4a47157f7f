"""Runs the examples in the manual."""

import re

import oracle


def run_examples(page):
    """The Python blocks of docs/`page`, in order and sharing their names."""
    text = (oracle.ROOT / "docs" / page).read_text()
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert blocks
    exec("\n".join(blocks), {})
