"""The user's model with its own pre- and postprocessing, as one function of a batch."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from abstraction import Layer, Trace, Tracer, choose_layer, find_layers
from fuzzer.errors import UserError
from fuzzer.model.calling import Call, Outputs, read_outputs
from fuzzer.model.memory import keep_freed_memory
from fuzzer.project import Project
from mutators import Batch


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("'device: cuda' was asked for, but torch sees no GPU here. Use 'device: auto'.")
    return torch.device("cuda:0" if name != "cpu" and torch.cuda.is_available() else "cpu")


class Target:
    def __init__(self, project: Project, device: torch.device) -> None:
        self.project, self.device = project, device
        config = project.config
        keep_freed_memory()
        self.model = _load_model(project, device)
        self._preprocess, self._postprocess, self._reset = (
            project.load(key, reference) if (reference := getattr(config, key)) else None
            for key in ("preprocess", "postprocess", "reset")
        )
        floats = (weight.dtype for weight in self.model.parameters() if weight.is_floating_point())
        self._dtype = next(floats, torch.float32)
        self._parameters = _parameter_names(_innermost(self.model))
        self._takes_lengths = "lengths" in (
            _parameter_names(self._preprocess) if self._preprocess else self._parameters
        )
        self._decodes_lengths = self._postprocess is not None and "lengths" in _parameter_names(self._postprocess)
        self._lengths_device = device
        self._is_running = self._is_rough = False
        self._steps_by_length: dict[int, int] = {}

    def fingerprint(self) -> str:
        """Of the weights, whatever device and wrapper they are in."""
        digest = hashlib.sha256()
        for name, value in _innermost(self.model).state_dict().items():
            if isinstance(value, Tensor):
                dense = (value.dequantize() if value.is_quantized else value.to_dense()).cpu().contiguous()
                digest.update(f"{name} {value.dtype} {tuple(value.shape)}".encode())
                digest.update(dense.reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def attach(self, example: Batch, layer: str | None) -> list[Layer]:
        """Finds the traceable layers by running the first input of `example`, and traces the chosen one."""
        with self.running():
            layers = find_layers(self.model, lambda size: self._forward(self.prepare(example[[0] * size])))
        self.trace(choose_layer(layers, layer))
        return layers

    def trace(self, layer: Layer) -> None:
        self._tracer = Tracer(self.model, layer)

    def place_lengths(self, example: Batch) -> None:
        """Packing wants lengths on the CPU, and masks want them on the GPU. Only trying tells which a model does."""
        if self.device.type == "cpu":
            return
        for device in (self.device, torch.device("cpu")):
            self._lengths_device = device
            with suppress(Exception):
                self.outputs(example)
                return

    @property
    def layer(self) -> Layer:
        return self._tracer.layer

    @cached_property
    def weights_per_step(self) -> int:
        """The weights that take part in every step; an embedding is only looked up."""
        tables = {id(part.weight) for part in self.model.modules() if isinstance(part, nn.Embedding)}
        return sum(weight.numel() for weight in self.model.parameters() if id(weight) not in tables)

    @property
    def rounding(self) -> float:
        """How far results may differ between batches or machines, as a share of their size."""
        is_coarse = self._dtype.itemsize == 2 or any(hasattr(part, "_packed_params") for part in self.model.modules())
        return 5e-2 if is_coarse else 5e-4

    @property
    def fewest_threads(self) -> int:
        """With one thread and a small batch, torch leaves 1x1 convolutions to a much slower library."""
        convolutions = (part for part in self.model.modules() if isinstance(part, nn.Conv2d))
        pointwise = sum(part.weight.numel() for part in convolutions if part.kernel_size == (1, 1))
        return 2 if 4 * pointwise > self.weights_per_step else 1

    @property
    def is_single_precision(self) -> bool:
        return self._dtype == torch.float32

    @property
    def has_preprocess(self) -> bool:
        return self._preprocess is not None

    def prepare(self, batch: Batch) -> Call:
        inputs = batch.for_model()
        extras = self._lengths(batch) if self._takes_lengths else {}
        prepared = inputs if self._preprocess is None else self._preprocess(inputs, **extras)
        call = Call.of(prepared, self._parameters, self.device, self._lengths_device, self._dtype)
        if self._preprocess is None and extras:
            call = call._replace(kwargs=extras)
        return call if call.lengths is not None else call._replace(lengths=batch.lengths)

    def outputs(self, batch: Batch) -> Outputs:
        """The model's answers, with nothing traced."""
        with self.running():
            return self._read(self._forward(self.prepare(batch)), batch)

    def run(self, batch: Batch) -> tuple[Outputs, Trace]:
        with self.running():
            call = self.prepare(batch)
            output, trace = self._tracer.trace(lambda: self._forward(call), len(batch))
            outputs = self._read(output, batch)
            return outputs, trace if trace.lengths is not None else self._without_padding(trace, call, batch)

    def _forward(self, call: Call) -> Any:
        if self._reset is not None:
            self._reset(self.model)
        if self._is_rough:
            with torch.autocast(self.device.type, torch.bfloat16):
                return self.model(*call.args, **call.kwargs)
        return self.model(*call.args, **call.kwargs)

    def _read(self, output: Any, batch: Batch) -> Outputs:
        if self._postprocess is not None:
            output = self._postprocess(output, **self._lengths(batch) if self._decodes_lengths else {})
        outputs = read_outputs(output, len(batch))
        return outputs.to(self.device) if isinstance(outputs, Tensor) else outputs

    def _lengths(self, batch: Batch) -> dict[str, Tensor]:
        return {} if batch.lengths is None else {"lengths": batch.lengths.to(self._lengths_device, copy=True)}

    def _without_padding(self, trace: Trace, call: Call, batch: Batch) -> Trace:
        steps = trace.states.shape[1]
        if call.mask is not None and call.mask.shape == trace.states.shape[:2]:
            return trace.masked(call.mask)
        if call.lengths is None:
            return trace
        lengths = call.lengths.tolist()
        if max(lengths) <= steps:
            return Trace(trace.states, call.lengths.to(self.device))
        # The model has fewer steps than its input has samples. How many is learnt once for each length,
        # from a run without padding: an estimate that is off by one would make traces depend on the batch.
        self._steps_by_length[max(lengths)] = steps
        for row, length in enumerate(lengths):
            if length not in self._steps_by_length:
                self._steps_by_length[length] = int(self.run(batch[[row]])[1].steps)
        known = torch.tensor([self._steps_by_length[length] for length in lengths], device=self.device)
        return Trace(trace.states, known.clamp_(max=steps))

    @contextmanager
    def roughly(self) -> Iterator[None]:
        """Runs the model in bfloat16 wherever torch thinks that safe."""
        self._is_rough = True
        try:
            yield
        finally:
            self._is_rough = False

    def running(self) -> AbstractContextManager[None]:
        """The modes that the model runs in. Entering them once around many calls saves doing so for each."""
        return nullcontext() if self._is_running else self._entering_modes()

    @contextmanager
    def _entering_modes(self) -> Iterator[None]:
        # Compiled code hides its layers, so it runs as the Python that it was compiled from.
        eager: AbstractContextManager[Any] = (
            torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
        )
        with torch.inference_mode(), eager, torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            self._is_running = True
            try:
                yield
            finally:
                self._is_running = False


def _load_model(project: Project, device: torch.device) -> nn.Module:
    reference = project.config.model
    load = project.load("model", reference)
    # Seeded, so that weights which the function leaves random are the same in every worker.
    with project.loading(f"'model: {reference}'"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = load if isinstance(load, nn.Module) else load()
        if not isinstance(model, nn.Module):
            raise UserError(f"'model: {reference}' returned {type(model).__name__}. It must return a torch.nn.Module.")
        for part in model.modules():
            if isinstance(part, nn.DataParallel):
                part.device_ids = []  # Each worker has one device; with none listed, it calls its module as is.
        return model.to(device).eval()


def _innermost(model: nn.Module) -> nn.Module:
    if isinstance(model, nn.DataParallel):
        return _innermost(model.module)
    inner = getattr(model, "_orig_mod", None)
    return _innermost(inner) if isinstance(inner, nn.Module) else model


def _parameter_names(function: Callable[..., Any]) -> list[str]:
    if isinstance(function, nn.Module):
        function = function.forward
    if isinstance(function, torch.ScriptMethod):
        return [argument.name for argument in function.schema.arguments[1:]]
    return [] if inspect.isbuiltin(function) else list(inspect.signature(function).parameters)
