"""Reads a check's report as a user can."""

import json


def failures(report):
    assert report.ok == all(finding.ok for finding in report.findings)
    return {(finding.subject, finding.measure) for finding in report.findings if not finding.ok}


def notes_of(report):
    return json.loads(report.to_json())["notes"]


def count_pictures(report):
    return report.to_html().count("<img ")
