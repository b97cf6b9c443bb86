"""What `sb benchmark list-parameters` says about a benchmark."""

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
