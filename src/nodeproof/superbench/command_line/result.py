"""The `result` commands: diagnosis, summary and generate-baseline."""

from argparse import Namespace

from nodeproof.errors import InputError
from nodeproof.superbench.command_line.paths import output_folder


def diagnosis(flags: Namespace) -> int:
    from nodeproof.superbench.analysis.data import Results, read_baseline
    from nodeproof.superbench.analysis.diagnosis import diagnose
    from nodeproof.superbench.analysis.diagnosis_files import write_diagnosis
    from nodeproof.superbench.analysis.rules import read_diagnosis_rules

    rules = read_diagnosis_rules(flags.rule_file)
    baselines = read_baseline(flags.baseline_file)
    results = Results(flags.data_file)
    found = diagnose(results, rules, baselines)
    path = write_diagnosis(
        found,
        output_folder(flags),
        flags.output_file_format,
        everything=flags.output_all,
        places=flags.decimal_place_value,
    )
    outcome = f"{len(found.rejections):,} of {len(results.nodes):,} nodes rejected: {path}"
    return results.conclude(outcome, strict=flags.strict, rejected=bool(found.rejections))


def summary(flags: Namespace) -> int:
    from nodeproof.superbench.analysis.data import Results
    from nodeproof.superbench.analysis.rules import read_summary_rules
    from nodeproof.superbench.analysis.summary import summarise, write_summary

    rules = read_summary_rules(flags.rule_file)
    results = Results(flags.data_file)
    statistics = summarise(results, rules, flags.decimal_place_value)
    path = write_summary(statistics, results, output_folder(flags), flags.output_file_format)
    return results.conclude(f"Summary of {len(results.nodes):,} nodes: {path}", strict=flags.strict)


def baseline(flags: Namespace) -> int:
    from nodeproof.superbench.analysis.baseline import generate_baseline, write_baseline
    from nodeproof.superbench.analysis.data import Results, read_baseline
    from nodeproof.superbench.analysis.rules import read_diagnosis_rules, read_summary_rules

    pooling = read_summary_rules(flags.summary_rule_file)
    kept = read_baseline(flags.baseline_file)
    limits = read_diagnosis_rules(flags.diagnosis_rule_file) if flags.diagnosis_rule_file else None
    results = Results(flags.data_file)
    entries = generate_baseline(results, pooling, limits, kept, flags.decimal_place_value)
    if not entries:
        why = f" ({results.warnings[0]})" if results.warnings else ""
        raise InputError(f"the rules select no usable metric, so there is no baseline to write{why}")
    path = write_baseline(entries, output_folder(flags))
    return results.conclude(f"Baseline of {len(entries):,} metrics: {path}", strict=flags.strict)
