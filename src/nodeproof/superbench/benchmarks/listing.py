"""`benchmark list-parameters`, and the table in the docs: python -m nodeproof.superbench.benchmarks.listing"""

from nodeproof.superbench.benchmarks import BENCHMARKS
from nodeproof.superbench.benchmarks.spec import Benchmark, Parameter
from nodeproof.superbench.codes import ReturnCode


def describe(benchmark: Benchmark) -> str:
    lines = [f"=== {benchmark.name} ===", ""]
    if benchmark.run is None:
        return "\n".join([*lines, f"Gives the return code {ReturnCode.UNSUPPORTED}. {benchmark.how}"])
    lines.append(f"Runs {benchmark.how}.")
    if benchmark.caveat:
        lines.append(f"Not comparable with SuperBench: {benchmark.caveat}.")
    parameters = sorted(benchmark.parameters.values(), key=lambda parameter: parameter.name)
    lines += ["", "optional arguments:", *(f"  --{each.name:24} {_help(each)}" for each in parameters)]
    defaults = {
        each.name: list(each.default) if isinstance(each.default, tuple) else each.default for each in parameters
    }
    return "\n".join([*lines, "", "default values:", *(f"  {name}: {value}" for name, value in defaults.items())])


def _help(parameter: Parameter) -> str:
    return parameter.help + (f" From: {', '.join(map(str, parameter.choices))}." if parameter.choices else "")


def table() -> str:
    rows = []
    for name, benchmark in sorted(BENCHMARKS.items()):
        state = "own code" if not benchmark.programs else "installed program"
        state = state if benchmark.run else f"return code {ReturnCode.UNSUPPORTED}"
        rows.append(f"| `{name}` | {state} | {benchmark.how} | {benchmark.caveat} |")
    return "\n".join(
        [
            "# SuperBench's benchmarks",
            "",
            f"The state of all {len(BENCHMARKS)} names.",
            "[The migration page](superbench.md) says which have run on a GPU.",
            "This page is the output of `python -m nodeproof.superbench.benchmarks.listing`.",
            "",
            "| Name | State | What runs, or why nothing does | Why a SuperBench baseline does not apply |",
            "|---|---|---|---|",
            *rows,
        ]
    )


if __name__ == "__main__":
    print(table())
