"""The PyTorch models, ort-inference and tensorrt-inference."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from nodeproof.records.inventory import Gpu
from nodeproof.records.results import Result
from nodeproof.superbench.benchmarks.collectives import PERCENTILES
from nodeproof.superbench.benchmarks.facts import ENGINE_TIMES, MODEL_TIMES, required
from nodeproof.superbench.benchmarks.products import steps
from nodeproof.superbench.benchmarks.spec import DISTRIBUTED, Benchmark, Parameter, Values, count, several
from nodeproof.superbench.codes import Failure, ReturnCode
from nodeproof.workloads.models.settings import MOST_STEPS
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


def _step_times(result: Result) -> Iterator[tuple[str, str, dict[str, float]]]:
    """The model, the precision and the milliseconds of each verified workload of a model check."""
    verified = {each.part for each in result.measurements if each.verified}
    if not verified:
        return
    for part, times in required(MODEL_TIMES, result).items():
        if part in verified:
            model, precision, *_ = part.split("/")
            yield model, precision, times.step_ms


def _precisions(model: str, context: "BenchmarkContext", values: Values) -> dict[bool, list[str]]:
    """Our names for them, by whether the batch comes from pinned memory."""
    grouped = defaultdict[bool, list[str]](list)
    for name in dict.fromkeys(values.precision):
        if name in _SKIPPED:
            context.note(f"the precision {name} is left out: the models run in float16, bfloat16, float32 and float64")
            continue
        # SuperBench casts images and features on the host, after pinning, which leaves them on ordinary pages.
        pinned = values.pin_memory and (name == "float32" or MODELS[model].library == "transformers")
        # Its float32 is TF32 unless force_fp32 is set.
        grouped[pinned].append("tf32" if name == "float32" and not values.force_fp32 else _SHORT[name])
    if not grouped:
        raise Failure(ReturnCode.NO_PRECISION, "none of the precisions can be run")
    return grouped


def _length(values: Values) -> dict[str, int]:
    """Each precision and action ends at `num_steps` or at `duration`, whichever comes first. 0 or less is never."""
    if values.duration <= 0 and values.num_steps <= 0:
        raise ValueError("num_steps or duration must be above 0, or it would never end")
    if values.duration > 0 and not 0 < values.num_steps <= MOST_STEPS:
        return {"duration": values.duration}
    return {"steps": values.num_steps, "time_limit": max(values.duration, 0)}


def _model(model: str, context: "BenchmarkContext", values: Values) -> None:
    precisions = _precisions(model, context, values)
    if values.enable_determinism:
        context.note("deterministic_* is left out: two runs are compared bit for bit instead, and a difference fails")
    settings = {
        **{ours: getattr(values, theirs) for theirs, ours in _SHAPE.items() if hasattr(values, theirs)},
        "models": [model],
        "batch_size": values.batch_size,
        "warmup_steps": max(values.num_warmup, 1),
        **_length(values),
        "channels_last": False,
        "autotune": not values.enable_determinism,
        "deterministic": values.enable_determinism,
        "copy_inputs": not values.exclude_copy_time,
    }
    gpus = [] if values.no_gpu or not context.inventory.gpus else context.gpus
    if not gpus:
        context.note("it ran on the CPU")
    for action, (pinned, names) in itertools.product(dict.fromkeys(values.model_action), precisions.items()):
        results = _run_action(context, action, settings | {"precisions": names, "pin_inputs": pinned}, gpus)
        for rank, result in enumerate(results):
            _report_model(context, result, action, values.batch_size, rank)


def _report_model(context: "BenchmarkContext", result: Result, action: str, batch_size: int, rank: int) -> None:
    endings = {"mean": ""}
    if action == "inference":
        endings |= {f"p{percentile}": f"_{percentile}" for percentile in PERCENTILES}
    for _, precision, milliseconds in _step_times(result):
        prefix = f"{precision.replace('tf32', 'fp32')}_{action}"
        for statistic, ending in endings.items():
            context.report(f"{prefix}_step_time{ending}", milliseconds[statistic], rank=rank)
            context.report(f"{prefix}_throughput{ending}", 1000 * batch_size / milliseconds[statistic], rank=rank)


def _run_action(context: "BenchmarkContext", action: str, settings: dict[str, Any], gpus: list[Gpu]) -> list[Result]:
    """One result for training, which the ranks do together, and one for each rank's inference."""
    group = context.group
    if action == "train":
        settings = settings | {"mixed": False}  # SuperBench's 16-bit weights are cast
        if group.ranks * len(group.hosts) > 1:
            return [context.together("model.data-parallel", settings, group.ranks, on_cpu=not gpus)]
    if 0 < len(gpus) < group.ranks:
        raise Failure(ReturnCode.NO_DEVICE, f"{group.ranks} ranks need as many GPUs, and {len(gpus)} can be used")
    return context.check(f"model.{action}", settings, gpus[: group.ranks])


def _parameters(model: str) -> tuple[Parameter, ...]:
    shape = MODELS[model]
    shared = [count("num_classes", 1000 if shape.family == "vision" else 100, "Outputs.")]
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


def _onnx(context: "BenchmarkContext", values: Values) -> None:
    settings = {
        "models": values.pytorch_models,
        "precisions": [_SHORT[values.precision]],
        "batch_size": values.batch_size,
        "warmup_steps": max(values.num_warmup, 1),
        "steps": values.num_steps,
        "optimization": values.graph_opt_level,
        "providers": ["CPU" if context.simulated else "CUDA"],
    }
    (result,) = context.check("model.onnx", settings, context.gpus[:1])
    for model, precision, milliseconds in _step_times(result):
        context.report(f"{precision}_{model}_time", milliseconds["mean"])
        for percentile in PERCENTILES:
            context.report(f"{precision}_{model}_time_{percentile}", milliseconds[f"p{percentile}"])


def _tensorrt(context: "BenchmarkContext", values: Values) -> None:
    settings = {
        "models": values.pytorch_models,
        "precisions": [values.precision.replace("fp32", "tf32")],
        "batch_size": values.batch_size,
        "sequence_length": values.seq_length,
        "steps": values.iterations,
        "trtexec": context.find("trtexec"),
    }
    (result,) = context.check("model.tensorrt", settings, context.gpus[:1])
    if values.precision == "int8":
        context.note("the output is not verified: without calibration data, int8's scales are made up")
    if context.code == ReturnCode.BAD_RESULT or not result.measurements:
        return
    for part, engine in required(ENGINE_TIMES, result).items():
        model = part.partition("/")[0]
        for name, milliseconds in engine.times_ms.items():
            if name.endswith(("_mean", "_p99")):
                context.report(f"{model}_{name.replace('_p99', '_99')}", milliseconds)


_BATCH = count("batch_size", 32, "Samples in a step.")
_OF_MODELS = (
    Parameter("duration", 0, "Seconds for each precision and action, unless num_steps ends it first.", least=-math.inf),
    Parameter("num_warmup", 64, "Untimed steps."),
    Parameter("num_steps", 2048, "Timed steps. With 0 or less, only duration counts.", least=-math.inf),
    _BATCH,
    several("precision", tuple(dict.fromkeys([*_SHORT, *_SKIPPED])), "Each is run.", ("float32", "float16")),
    several("model_action", ("train", "inference"), "Each is run.", ("train",)),
    Parameter("no_gpu", False, "Run on the CPU."),
    Parameter("force_fp32", False, "Keep TF32 out of float32."),
    Parameter("exclude_copy_time", False, "Do not copy the batch from the host in every step."),
    Parameter("enable_determinism", False, "First compare two deterministic runs bit for bit."),
    Parameter("pin_memory", False, "Copy tokens and float32 inputs from pinned memory."),
    Parameter("sample_count", 1024),
    Parameter("num_workers", 8),
    Parameter("log_n_steps", 0),
    Parameter("deterministic_seed", 42),
    Parameter("check_frequency", 100),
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
            validate=_length,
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
