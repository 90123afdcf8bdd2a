"""MkDocs hooks that put the repository's top pages into the site.

Links are written to work in the repository, and are rewritten here to where the site has the pages.
"""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
TOP_PAGES = {
    "README.md": "index.md",
    "DEVELOPERS.md": "developers.md",
    "CHANGELOG.md": "changelog.md",
}


def on_files(files, config):
    for source, name in TOP_PAGES.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, **_):
    for source, name in TOP_PAGES.items():
        markdown = markdown.replace(f"](../{source}", f"]({name}")
        markdown = markdown.replace(f"]({source}", f"]({name}")
    return markdown
