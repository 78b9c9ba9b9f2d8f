"""A report as one HTML page, which runs no script and fetches nothing."""

from goldref.judge.verdict import OUTCOMES
from goldref.results import audits, charts, text
from goldref.results.matrix import matrix
from goldref.results.model import Document


def as_page(document: Document) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined  # Most runs write no page.

    environment = Environment(
        loader=PackageLoader("goldref.results"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(audit=audits, charts=charts, text=text, OUTCOMES=OUTCOMES)
    # Numbers, since a kernel's name may be anything.
    anchors = {id(sheet): f"kernel-{number}" for number, (_, sheet) in enumerate(document.sheets())}
    environment.filters["anchor"] = lambda sheet: anchors[id(sheet)]
    ops, rows = matrix(document)
    return text.printable(environment.get_template("page.html").render(document=document, ops=ops, rows=rows))
