from pathlib import Path

from study.reference import pages

for name, text in pages().items():
    Path("docs", name).write_text(text, "utf-8")
