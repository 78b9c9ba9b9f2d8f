"""A report as JUnit XML: one suite for each kernel, op and dtype, and one test for each case."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from goldref.judge.verdict import Verdict
from goldref.results.model import Document, KernelResults, Run
from goldref.results.text import excuse, printable

_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def as_junit(document: Document) -> str:
    root = Element("testsuites", name="goldref")
    for run, sheet in document.sheets():
        _add_sheet(root, run, sheet)
    # A viewer shows green unless some test says otherwise.
    errors = [(f"{run.label}: {name}", text) for run in document.runs for name, text in run.errors.items()]
    errors += [(f"partial: {warning}", warning) for warning in document.warnings]
    errors += [("nothing passed", text) for text in document.untested if not document.warnings]
    if errors:
        suite = _add(root, "testsuite", name="goldref")
        for name, text in errors:
            _add_message(_add(suite, "testcase", classname="goldref", name=name), "error", "run", text)
    for element in (root, *root):
        element.attrib |= {name: str(len(element.findall(f".//{tag}"))) for name, tag in _COUNTED.items()}
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_sheet(root: Element, run: Run, sheet: KernelResults) -> None:
    name = ".".join((run.label, sheet.op, sheet.kernel, sheet.dtype))
    suite, device = _add(root, "testsuite", name=name), run.device
    facts = {"device": device.name, "emulated": str(device.emulated).lower(), "tier": run.tier, "seed": str(run.seed)}
    properties = _add(suite, "properties")
    facts |= {"declared": sheet.declarations, **device.libraries, **device.settings}
    for key, value in [*facts.items(), *(("caveat", text) for text in sheet.caveats)]:
        _add(properties, "property", name=key, value=value)
    causes = {case_id: f"\n  diagnosis: {found}" for found in sheet.diagnoses for case_id in found.case_ids}
    for entry in sheet.results:
        test = _add(suite, "testcase", classname=name, name=entry.case_id)
        if entry.outcome == Verdict.FAIL:
            _add_message(test, "failure", entry.check or "", entry.message + causes.get(entry.case_id, ""))
        elif entry.outcome != Verdict.PASS:
            _add_message(test, "skipped", entry.outcome, excuse(entry))


def _add(parent: Element, tag: str, **attributes: str) -> Element:
    return SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})


def _add_message(test: Element, tag: str, kind: str, text: str) -> None:
    _add(test, tag, type=kind, message=text.partition("\n")[0]).text = printable(text)
