"""What `audit` and `select` leave in `out=`."""

import json
from dataclasses import asdict, replace
from pathlib import Path

from robusta_cli.export.lightgbm_model import to_lightgbm, writable
from robusta_cli.export.onnx_model import convertible, to_onnx
from robusta_cli.progress import State
from robusta_cli.report.findings import AuditFindings
from robusta_cli.report.origin import Origin, hashes
from robusta_cli.report.page import page
from robusta_cli.select.run import Selected


def write_audit(
    folder: Path, findings: AuditFindings, evasions: str, origin: Origin, title: str, better: str
) -> None:
    _write(
        folder, page(findings, origin, title, better=better), findings.to_json(), evasions, origin
    )


def write_selected(folder: Path, selected: Selected, origin: Origin) -> None:
    export, findings = selected.export, selected.findings
    export.save(folder)
    if convertible(export.form):
        (folder / "model.onnx").write_bytes(to_onnx(export))
    if writable(export):
        (folder / "model.txt").write_bytes(to_lightgbm(export).encode())
    origin = replace(origin, hashes=hashes(model=folder) | origin.hashes)
    report = page(findings.audit, origin, findings.file, findings)
    _write(folder, report, findings.to_json(), selected.evasions, origin)


def _write(folder: Path, report: str, findings: State, evasions: str, origin: Origin) -> None:
    texts = {
        "report.html": report,
        "findings.json": json.dumps(findings | {"origin": asdict(origin)}, indent=1),
        "evasions.csv": evasions,
    }
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())
