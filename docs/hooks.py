"""What MkDocs needs to build text that is written to be read in a clone: links to scripts, and bare `>>>` examples."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
LINK = re.compile(r"\]\(\.\./([\w/]+\.py)\)")
EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


def on_files(files, config):
    """Gives each linked script a page."""
    scripts = {script for page in files.documentation_pages() for script in LINK.findall(page.content_string)}
    for script in sorted(scripts):
        content = f"# `{script}`\n\n````python\n{(ROOT / script).read_text('utf-8')}````\n"
        files.append(File.generated(config, f"source/{script}.md", content=content))
    return files


def on_page_markdown(markdown, **_):
    return LINK.sub(r"](source/\1.md)", markdown)


class FenceExamples(griffe.Extension):
    """Marks a docstring's examples as code, since Markdown takes `>>>` for a quotation."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
