"""What a run found. `--json` writes these as they stand, in seconds and bytes."""

from dataclasses import dataclass, field

from benchmarks.probes import Cost


@dataclass
class Row:
    """One engine on one file, at one thread count and context."""

    engine: str
    file: str
    all_logits: bool
    threads: int
    context: int
    token: float | None = None
    prompt: float | None = None
    """For each of its tokens."""
    peak_bytes: int | None = None
    error: float | None = None
    failures: list[str] = field(default_factory=list)


@dataclass
class Build:
    """One compile, from an empty cache."""

    file: str
    all_logits: bool
    file_bytes: int
    cost: Cost | None = None
    library_bytes: int = 0
    failures: list[str] = field(default_factory=list)


@dataclass
class CaseResult:
    name: str
    quantised: bool
    builds: list[Build] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    @property
    def failures(self) -> list[str]:
        return [
            *(f"compiling {build.file}: {why}" for build in self.builds for why in build.failures),
            *(
                f"{row.file}, {row.engine}, threads={row.threads}, context={row.context}: {why}"
                for row in self.rows
                for why in row.failures
            ),
        ]
