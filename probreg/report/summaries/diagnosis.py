"""The tables of a diagnosis, and how it prints."""

import pandas as pd

from probreg.diagnostics.findings import Findings
from probreg.report.formats.document import Code, Document, Part, Table, printable
from probreg.report.words.advice import Advised

SHOWN_VARIABLES = 10


def named_tests(findings: Findings) -> pd.DataFrame:
    rows = [
        {
            "statistic": test.statistic,
            "df": float(test.df),
            "p_value": test.p_value,
            "flagged": bool(test.p_value < findings.alpha),
            "df_denom": test.df_denom,
            "note": f"not run: {test.reason}" if test.reason else test.hypothesis,
        }
        for test in findings.tests.values()
    ]
    return pd.DataFrame(rows, pd.Index(findings.tests, name="test"))


def by_variable(findings: Findings) -> pd.DataFrame:
    scores = findings.verdict.scores
    rows = {
        name: (test.statistic, test.df, test.p_value, scores.adjusted[name])
        for name, test in scores.tests.items()
    }
    columns = ["statistic", "df", "p_value", "adjusted_p_value"]
    table = pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis("variable")
    return table.assign(flagged=table["adjusted_p_value"] < findings.alpha)


def findings_table(advised: list[Advised]) -> pd.DataFrame:
    rows = [
        (finding.kind, finding.variable, printable(finding.message), finding.fix)
        for finding in advised
    ]
    return pd.DataFrame(rows, columns=["kind", "variable", "message", "fix"], dtype=object)


def diagnosis_document(
    formula: str, findings: Findings, advised: list[Advised], remarks: list[str]
) -> Document:
    ran = named_tests(findings).dropna(subset="statistic")
    parts: list[Part] = []
    for finding in advised:
        parts += [finding.message, *([Code(finding.code)] if finding.code else [])]
    parts += remarks
    for frame in (
        by_variable(findings).head(SHOWN_VARIABLES),
        ran[["statistic", "df", "p_value", "flagged"]],
    ):
        if len(frame):
            parts.append(Table(frame, digits={"statistic": 6}))
    for name, test in findings.tests.items() if len(ran) else ():
        if test.reason:
            parts.append(f"{name} was not run, as {test.reason}.")
    return Document(f"Diagnostics: {formula}", parts)
