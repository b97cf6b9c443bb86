"""Show a run as it goes, on standard error: live in a terminal, and a line for each check elsewhere."""

from nodeproof.records.results import COMPLETED, Result
from nodeproof.records.run import Run
from nodeproof.report.terminal.live import LiveView


class Progress(LiveView):
    """Checks that were ruled out beforehand are left to the report, so that the count is of real work."""

    def __init__(self) -> None:
        super().__init__()
        self._running: dict[tuple[str, str], str] = {}
        self._done: set[tuple[str, str]] = set()
        self._ruled_out = 0
        self._total: int | None = None

    def planned(self, run: Run) -> None:
        self._total = len(run.checks) - self._ruled_out

    def progress(self, result: Result, step: str) -> None:
        self._running[result.target, result.name] = step

    def finished(self, result: Result) -> None:
        if self._running.pop((result.target, result.name), None) is None:  # it never started
            self._ruled_out += 1
            return
        self._done.add((result.target, result.name))
        if not self._console.is_terminal:
            ending = "done" if result.status in COMPLETED else result.status  # the judge has yet to speak
            count = f"[{len(self._done)}/{self._total}]"
            self._console.print(f"{count} {result.name} on {result.target}: {ending} in {result.seconds:.1f} s")

    def _lines(self) -> list[str]:
        if self._total is None:
            return ["surveying the node"]
        running = [f"  {target:<6} {name:<22} {step}" for (target, name), step in sorted(self._running.copy().items())]
        return [f"{len(self._done)} of {self._total} checks done", *running]
