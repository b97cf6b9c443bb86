"""The PyTorch models, ort-inference and tensorrt-inference."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from nodeproof.records.inventory import Gpu
from nodeproof.records.results import Result
from nodeproof.superbench.benchmarks.collectives import PERCENTILES
from nodeproof.superbench.benchmarks.products import steps
from nodeproof.superbench.benchmarks.spec import DISTRIBUTED, Benchmark, Parameter, Values, count, several
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.workloads.models.table import MODELS

if TYPE_CHECKING:
    from nodeproof.superbench.benchmarks.context import BenchmarkContext

_NOT_IN_SUPERBENCH = ("convnext", "efficientnet", "maxvit", "mobilenet_v3", "regnet", "resnext101_64", "swin", "vit")
_NAMES = tuple(name for name in MODELS if not name.startswith(_NOT_IN_SUPERBENCH))
_SHORT = {"float16": "fp16", "float32": "fp32", "float64": "fp64", "bfloat16": "bf16", "int8": "int8"}
_SKIPPED = ("fp8_hybrid", "fp8_e4m3", "fp8_e5m2", "fp4_e2m1", "uint8", "int8", "int16", "int32", "int64")
_SHAPE = {
    "num_classes": "classes", "image_size": "image_size", "seq_len": "sequence_length", "hidden_size": "hidden_size",
    "num_hidden_layers": "layers", "num_layers": "layers", "num_attention_heads": "heads", "input_size": "input_size",
    "num_key_value_heads": "key_value_heads", "intermediate_size": "intermediate_size",
    "bidirectional": "bidirectional",
}  # fmt: skip


def _workloads(result: Result) -> Iterator[tuple[list[str], dict[str, Any]]]:
    """The verified workloads of a model check, each with its model and precision."""
    verified = {found.part for found in result.measurements if found.verified}
    return ((part.split("/"), facts) for part, facts in result.facts.get("workloads", {}).items() if part in verified)


def _precisions(model: str, session: "BenchmarkContext", values: Values) -> dict[bool, list[str]]:
    """Our names for them, by whether the batch comes from pinned memory."""
    grouped = defaultdict[bool, list[str]](list)
    for name in dict.fromkeys(values.precision):
        if name in _SKIPPED:
            session.note(f"the precision {name} is left out: the models run in float16, bfloat16, float32 and float64")
            continue
        # SuperBench casts images and features on the host, after pinning, which leaves them on ordinary pages.
        pinned = values.pin_memory and (name == "float32" or MODELS[model].library == "transformers")
        # Its float32 is TF32 unless force_fp32 is set.
        grouped[pinned].append("tf32" if name == "float32" and not values.force_fp32 else _SHORT[name])
    if not grouped:
        raise Failure(ReturnCode.NO_PRECISION, "none of the precisions can be run")
    return grouped


def _model(model: str, session: "BenchmarkContext", values: Values) -> None:
    precisions = _precisions(model, session, values)
    if values.enable_determinism:
        session.note("deterministic_* is left out: two runs are compared bit for bit instead, and a difference fails")
    settings = {
        **{ours: getattr(values, theirs) for theirs, ours in _SHAPE.items() if hasattr(values, theirs)},
        "models": [model],
        "batch_size": values.batch_size,
        "warmup_steps": max(values.num_warmup, 1),
        "steps": max(values.num_steps, 0),
        "seconds": values.duration or 10,
        "channels_last": False,
        "autotune": not values.enable_determinism,
        "deterministic": values.enable_determinism,
        "copy_inputs": not values.exclude_copy_time,
    }
    gpus = [] if values.no_gpu or not session.inventory.gpus else session.gpus
    if not gpus:
        session.note("it ran on the CPU")
    for action, (pinned, names) in itertools.product(dict.fromkeys(values.model_action), precisions.items()):
        results = _act(session, action, settings | {"precisions": names, "pin_inputs": pinned}, gpus)
        for rank, result in enumerate(results):
            for (_, precision), facts in _workloads(result):
                prefix = f"{precision.replace('tf32', 'fp32')}_{action}"
                endings = {"mean": "", **{f"p{p}": f"_{p}" for p in PERCENTILES if action == "inference"}}
                for figure, ending in endings.items():
                    milliseconds = facts["step_ms"][figure]
                    session.report(f"{prefix}_step_time{ending}", milliseconds, rank=rank)
                    session.report(f"{prefix}_throughput{ending}", 1000 * values.batch_size / milliseconds, rank=rank)


def _act(session: "BenchmarkContext", action: str, settings: dict[str, Any], gpus: list[Gpu]) -> list[Result]:
    """One result for training, which the ranks do together, and one for each rank's inference."""
    group = session.group
    if action == "train":
        settings = settings | {"mixed": False}  # SuperBench's 16-bit weights are cast
        if group.ranks * len(group.hosts) > 1:
            counted = settings | {"steps": settings["steps"] or 2048}
            return [session.together("model.data-parallel", counted, group.ranks, on_cpu=not gpus)]
    if 0 < len(gpus) < group.ranks:
        raise Failure(ReturnCode.NO_DEVICE, f"{group.ranks} ranks need as many GPUs, and {len(gpus)} can be used")
    return session.check(f"model.{action}", settings, gpus[: group.ranks])


def _parameters(model: str) -> tuple[Parameter, ...]:
    shape, shared = MODELS[model], [count("num_classes", 1000 if MODELS[model].family == "vision" else 100, "Outputs.")]
    if shape.family == "vision":
        return (*shared, count("image_size", 224, "The side of an image."), Parameter("model_type", model))
    shared += [
        count("seq_len", 512, "Tokens in a sample."),
        count("hidden_size", shape.hidden_size, "The model's width."),
    ]
    if shape.family == "lstm":
        both = Parameter("bidirectional", False, "Read in both directions.")
        return (
            *shared,
            count("input_size", 256, "Features of a token."),
            count("num_layers", shape.layers, "Layers."),
            both,
        )
    shared += [count("num_hidden_layers", shape.layers, "Layers."), count("num_attention_heads", shape.heads, "Heads.")]
    if shape.family != "gpt2":
        shared.append(count("intermediate_size", shape.intermediate_size or 4 * shape.hidden_size, "The inner width."))
    if shape.key_value_heads:
        shared.append(count("num_key_value_heads", shape.key_value_heads, "Heads of keys and values."))
    if shape.family == "mixtral":
        shared += [Parameter("max_position_embeddings", 32768), Parameter("router_aux_loss_coef", 0.02)]
    return tuple(shared)


def _onnx(session: "BenchmarkContext", values: Values) -> None:
    settings = {
        **{"models": values.pytorch_models, "precisions": [_SHORT[values.precision]], "batch_size": values.batch_size},
        **{"warmup_steps": max(values.num_warmup, 1), "steps": values.num_steps},
        **{"optimization": values.graph_opt_level, "providers": ["CPU" if session.simulated else "CUDA"]},
    }
    for (model, precision, _), facts in _workloads(session.check("model.onnx", settings, session.gpus[:1])[0]):
        session.report(f"{precision}_{model}_time", facts["step_ms"]["mean"])
        for rank in PERCENTILES:
            session.report(f"{precision}_{model}_time_{rank}", facts["step_ms"][f"p{rank}"])


def _tensorrt(session: "BenchmarkContext", values: Values) -> None:
    settings = {
        **{"models": values.pytorch_models, "precisions": [values.precision.replace("fp32", "tf32")]},
        **{"batch_size": values.batch_size, "sequence_length": values.seq_length, "steps": values.iterations},
        "trtexec": session.find("trtexec"),
    }
    (result,) = session.check("model.tensorrt", settings, session.gpus[:1])
    if values.precision == "int8":
        session.note("the output is not verified: without calibration data, int8's scales are made up")
    for part, facts in {} if session.code == ReturnCode.BAD_RESULT else result.facts.get("workloads", {}).items():
        for name, value in facts["times_ms"].items():
            if name.endswith(("_mean", "_p99")):
                session.report(f"{part.partition('/')[0]}_{name.replace('_p99', '_99')}", value)


_BATCH = count("batch_size", 32, "Samples in a step.")
_OF_MODELS = (
    Parameter("duration", 0, "Seconds to run, where num_steps is 0 or less."),
    Parameter("num_warmup", 64, "Untimed steps."),
    Parameter("num_steps", 2048, "Timed steps.", least=-1),
    _BATCH,
    several("precision", tuple(dict.fromkeys([*_SHORT, *_SKIPPED])), "Each is run.", ("float32", "float16")),
    several("model_action", ("train", "inference"), "Each is run.", ("train",)),
    Parameter("no_gpu", False, "Run on the CPU."),
    Parameter("force_fp32", False, "Keep TF32 out of float32."),
    Parameter("exclude_copy_time", False, "Do not copy the batch from the host in every step."),
    Parameter("enable_determinism", False, "First compare two deterministic runs bit for bit."),
    Parameter("pin_memory", False, "Copy tokens and float32 inputs from pinned memory."),
    *(Parameter(name, value) for name, value in (("sample_count", 1024), ("num_workers", 8))),
    *(
        Parameter(name, value)
        for name, value in (("log_n_steps", 0), ("deterministic_seed", 42), ("check_frequency", 100))
    ),
    *DISTRIBUTED,
)
_ONNX_MODELS = ("resnet50", "resnet101", "resnet152", "densenet169", "densenet201", "vgg11", "vgg13", "vgg16", "vgg19")

ALL = (
    *(
        Benchmark(
            name=f"pytorch-{model}",
            run=partial(_model, model),
            how="`model.train`, `model.data-parallel` or `model.inference`",
            own=(*_OF_MODELS, *_parameters(model)),
            type="model",
            grouped=True,
        )
        for model in _NAMES
    ),
    Benchmark(
        name="ort-inference",
        run=_onnx,
        how="`model.onnx` on ONNX Runtime's CUDA provider",
        own=(
            Parameter("pytorch_models", _ONNX_MODELS, "Models.", tuple(MODELS)),
            Parameter("precision", "float16", "Of the model.", ("float32", "float16", "int8")),
            Parameter("graph_opt_level", 3, "ONNX Runtime's level of optimisation.", (0, 1, 2, 3)),
            _BATCH,
            *steps(64, 256),
        ),
        needs_gpu=True,
    ),
    Benchmark(
        name="tensorrt-inference",
        run=_tensorrt,
        how="`model.tensorrt`, through `trtexec`",
        own=(
            Parameter("pytorch_models", ("resnet50",), "Models.", tuple(MODELS)),
            Parameter("precision", "int8", "Of the engine.", ("int8", "fp16", "fp32")),
            _BATCH,
            count("seq_length", 512, "Tokens in a sample."),
            count("iterations", 2048, "Timed steps."),
        ),
        needs_gpu=True,
        programs=("trtexec",),
    ),
)
