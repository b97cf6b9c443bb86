from nodeproof.catalog.gpus import gpu_models
from nodeproof.catalog.references import references
from nodeproof.records.migrations.metrics import declaration
from nodeproof.suite.registry import all_checks


def test_every_typical_figure_has_a_reference_and_lies_below_its_peak():
    bounded = 0
    for model in gpu_models():
        for family, figures in model.typical.items():
            for member, typical in figures.items():
                reference = references()[f"{family}-{member}"]
                peak = model.peak[reference.peak or member]
                assert typical < peak * (1000 if family == "superbench-scalar" else reference.scale)
                bounded += 1
    assert bounded > 20


def test_our_metrics_name_references_that_exist():
    named = {metric.reference for check in all_checks().values() for metric in check.metrics} - {None}
    assert named == {name for name, reference in references().items() if not reference.foreign}


def test_a_run_of_the_first_release_gets_what_its_metrics_declare_today():
    for check in all_checks().values():
        for metric in check.metrics:
            declared = {"area": metric.area, "role": metric.role, "reference": metric.reference}
            assert declaration(check.name, metric.name, metric.unit) == declared, (check.name, metric.name)
