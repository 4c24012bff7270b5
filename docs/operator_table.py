"""Rewrites the table of operators.md: `python docs/operator_table.py`."""

from pathlib import Path

import onnx

from ferrule.frontend.onnx.building.registry import converted_operators
from ferrule.frontend.onnx.reading.schemas import has_body

PAGE = Path(__file__).with_name("operators.md")
MARK = "<!-- Written by operator_table.py. -->"


def table() -> str:
    converted = converted_operators()
    own = {name for domain, name in converted if not domain}
    others = [s for s in onnx.defs.get_all_schemas() if not s.domain and s.name not in own]
    rows = {
        "Converted": own,
        "Through ONNX's own function, if all that it uses is supported": {
            schema.name for schema in others if has_body(schema)
        },
        **{
            f"Converted, in `{other}`": {name for domain, name in converted if domain == other}
            for other in sorted({domain for domain, _ in converted if domain})
        },
        "Refused": {schema.name for schema in others if not has_body(schema)},
    }
    lines = (
        f"| {title} | {len(names)} | {', '.join(sorted(names))} |" for title, names in rows.items()
    )
    return "\n".join(
        [f"With onnx {onnx.__version__}:\n", "| | Count | Operators |", "|---|---|---|", *lines]
    )


if __name__ == "__main__":
    before, _, after = PAGE.read_text().split(MARK)
    PAGE.write_text(f"{before}{MARK}\n{table()}\n{MARK}{after}")
