"""`benchmark list-parameters`, and the manual's page: python -m nodeproof.superbench.benchmarks.listing"""

from collections import defaultdict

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


def superbench_page() -> str:
    """Benchmarks of which the same is said share an entry."""
    runnable = defaultdict[str, list[str]](list)
    unavailable = defaultdict[str, list[str]](list)
    for name, benchmark in sorted(BENCHMARKS.items()):
        if benchmark.run is None:
            unavailable[benchmark.how].append(name)
        else:
            runnable[_what_runs(benchmark)].append(name)
    blocks = [
        "# SuperBench's benchmarks",
        f"Generated from the table of all {len(BENCHMARKS)} names.",
        "## What runs",
        _folded_list(runnable),
        f"## Unavailable: return code {ReturnCode.UNSUPPORTED}",
        _folded_list(unavailable),
    ]
    return "\n\n".join(blocks) + "\n"


def _what_runs(benchmark: Benchmark) -> str:
    sentences = [f"{benchmark.how}."]
    if benchmark.programs:
        sentences.append("You install the program.")
    if benchmark.caveat:
        sentences.append(f"**Not comparable:** {benchmark.caveat}.")
    return " ".join(sentences)


def _folded_list(names_by_text: dict[str, list[str]]) -> str:
    entries = []
    for text, names in names_by_text.items():
        quoted = ", ".join(f"`{name}`" for name in names)
        entries.append(f"- {quoted}: {text}")
    return "\n".join(entries)


if __name__ == "__main__":
    print(superbench_page(), end="")
