"""What `ferrule compile --backend` says about the partition."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from ferrule.cli.models import ModelSource
from ferrule.ir import Module
from ferrule.passes.partition import Report, partition_regions, report
from ferrule.rewrite import PassContext
from ferrule.runtime import Model

__all__ = ["Offload"]


class Offload:
    """Watches a compile, and keeps the report of the very partition that is built."""

    def __init__(self, backends: Sequence[str]) -> None:
        self._backends = backends
        self._report = Report((), ())

    def open(self, source: ModelSource) -> Model:
        with PassContext(observers=[self._observe]):
            return source.open()

    def _observe(self, name: str, module: Module) -> None:
        if name == partition_regions.__name__:
            self._report = report(module, self._backends)

    def as_json(self) -> dict[str, object]:
        shares = [{"name": name, "share": self._report.share(name)} for name in self._backends]
        return {"backends": shares, **asdict(self._report)}

    def rows(self) -> Iterator[tuple[str, str]]:
        found = self._report
        for region in found.offloaded:
            yield "offload", f"{region.function}: {', '.join(region.nodes)}"
        for call in found.declined:
            reasons = "; ".join(f"{name}: {reason}" for name, reason in call.reasons.items())
            yield "declined", f"{', '.join(call.nodes) or call.op} ({reasons})"
        for name in self._backends:
            count = sum(region.backend == name for region in found.offloaded)
            regions = "1 region" if count == 1 else f"{count} regions"
            yield "backend", f"{name}: {found.share(name):.1%} of the FLOPs, in {regions}"
