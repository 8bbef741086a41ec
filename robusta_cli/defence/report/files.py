"""What `audit` and `select` leave in `out=`."""

import json
from pathlib import Path

from robusta_cli.defence.audit.findings import AuditFindings
from robusta_cli.defence.report.page import page
from robusta_cli.defence.select.run import Selected
from robusta_cli.progress import State
from robusta_cli.runtime.onnx_model import convertible, to_onnx


def write_audit(
    folder: Path, findings: AuditFindings, evasions: str, title: str = "", better: str = ""
) -> None:
    _write(folder, page(findings, title, better=better), findings.to_json(), evasions)


def write_selected(folder: Path, selected: Selected) -> None:
    export, findings = selected.export, selected.findings
    export.save(folder)
    if convertible(export.form):
        (folder / "model.onnx").write_bytes(to_onnx(export))
    report = page(findings.audit, findings.file, findings)
    _write(folder, report, findings.to_json(), selected.evasions)


def _write(folder: Path, report: str, findings: State, evasions: str) -> None:
    texts = {
        "report.html": report,
        "findings.json": json.dumps(findings, indent=1),
        "evasions.csv": evasions,
    }
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())
