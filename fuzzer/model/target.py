"""The user's model with its own pre- and postprocessing, as one function of a batch."""

import copy
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from abstraction import Layer, Trace, Tracer, choose_layer, find_layers
from abstraction.fingerprint import fingerprint, innermost, parameter_names
from abstraction.neurons import Neurons
from abstraction.taps import replacing_forward
from abstraction.tracer import Signals
from fuzzer.errors import UserError
from fuzzer.model.calling import Call, Outputs, read_outputs
from fuzzer.model.memory import keep_freed_memory
from fuzzer.model.twin import twin_for_bfloat16
from fuzzer.model.unpacking import run_lstm, unpacking
from fuzzer.project import Project
from mutators import Batch
from mutators.attacks import differentiating, gradients_of


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise UserError("'device: cuda' was asked for, but torch sees no GPU here. Use 'device: auto'.")
    return torch.device("cuda:0" if name != "cpu" and torch.cuda.is_available() else "cpu")


class Target:
    def __init__(self, project: Project, device: torch.device, loaded: list[nn.Module] | None = None) -> None:
        """`loaded` are the model and its peers, if they are not to be loaded here."""
        self.project, self.device = project, device
        config = project.config
        keep_freed_memory()
        references = [("model", config.model), *(("peers", peer) for peer in config.peers)]
        members = loaded or [_load_model(project, *each) for each in references]
        if config.weights is not None and loaded is None:
            with project.loading(f"'weights: {config.weights}'"):
                # A copy, because the function may return an object that its module keeps.
                members[0] = copy.deepcopy(members[0])
                members[0].load_state_dict(load_file(project.path(config.weights)))
        self._adopt([model.to(device) for model in members])
        self._preprocess, self._postprocess, self._reset = (
            project.load(key, reference) if (reference := getattr(config, key)) else None
            for key in ("preprocess", "postprocess", "reset")
        )
        floats = (weight.dtype for weight in self.model.parameters() if weight.is_floating_point())
        self._dtype = next(floats, torch.float32)
        self._parameters = parameter_names(innermost(self.model))
        self._takes_lengths = "lengths" in (parameter_names(self._preprocess) if self._preprocess else self._parameters)
        self._decodes_lengths = self._postprocess is not None and "lengths" in parameter_names(self._postprocess)
        self._lengths_device = device
        self._is_running = self._is_rough = False
        self._steps_by_length: dict[int, int] = {}

    def _adopt(self, members: list[nn.Module]) -> None:
        self.members, self.model = members, members[0]
        self.models = nn.ModuleList(members) if len(members) > 1 else self.model
        self._lstms = [part for part in self.models.modules() if isinstance(part, nn.LSTM)]

    def rough_twin(self, example: Batch) -> "Target":
        """The same, but it runs in bfloat16 wherever torch thinks that safe."""
        twin = copy.copy(self)
        twin._is_running, twin._is_rough = False, True
        try:
            twin._adopt(twin_for_bfloat16(self.members, channels_last=True))
            twin._run_copies(example, 2)
        except RuntimeError:
            twin._adopt(twin_for_bfloat16(self.members, channels_last=False))
        twin.trace(self.layer, example)
        return twin

    def _casting(self) -> AbstractContextManager[Any]:
        """Around the model itself; its pre- and postprocessing stay as they are."""
        return torch.autocast("cpu", torch.bfloat16) if self._is_rough else nullcontext()

    def fingerprint(self) -> str:
        return fingerprint(*self.members)

    def attach(self, example: Batch, layer: str | None) -> list[Layer]:
        """Finds the traceable layers by running the first input of `example`, and traces the chosen one."""
        with self.running():
            layers = find_layers(self.model, partial(self._run_copies, example))
        self.trace(choose_layer(layers, layer), example)
        return layers

    def trace(self, layer: Layer, example: Batch) -> None:
        self.neurons = Neurons(self.models, partial(self._run_copies, example))
        self._tracer = Tracer(self.model, layer, self.neurons, self._run_lstm)

    def _run_lstm(self, *arguments: Any) -> Any:
        # Whatever watches the operators turns autocast off.
        with self._casting():
            return run_lstm(*arguments)

    def _run_copies(self, example: Batch, size: int) -> None:
        with self.running():
            self.forward(self.prepare(example[[0] * size]))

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
        tables = {id(part.weight) for part in self.models.modules() if isinstance(part, nn.Embedding)}
        return sum(weight.numel() for weight in self.models.parameters() if id(weight) not in tables)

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

    def prepare(self, batch: Batch, inputs: Any = None) -> Call:
        """`inputs` stand in for the batch's own values."""
        inputs = batch.for_model() if inputs is None else inputs
        extras = self._lengths(batch) if self._takes_lengths else {}
        prepared = inputs if self._preprocess is None else self._preprocess(inputs, **extras)
        call = Call.of(prepared, self._parameters, self.device, self._lengths_device, self._dtype)
        if self._preprocess is None and extras:
            call = call._replace(kwargs=extras)
        return call if call.lengths is not None else call._replace(lengths=batch.lengths)

    def outputs(self, batch: Batch) -> Outputs:
        """The model's answers, with nothing traced."""
        with self.running():
            return self.read(self.forward(self.prepare(batch)), batch)

    def run(self, batch: Batch, signals: Collection[str] = (), is_mixed: bool = True) -> tuple[Outputs, Signals]:
        """`is_mixed` says that inputs of unequal lengths share batches, so that neurons must allow for padding."""
        with self.running():
            return self._traced(batch, self.prepare(batch), signals, is_mixed)

    def differentiate(
        self,
        batch: Batch,
        signals: Collection[str],
        values: Callable[[Any, Trace | None], Tensor],
        is_mixed: bool = True,
    ) -> tuple[Outputs, Signals, Tensor]:
        """Also gives the gradients of the `values` that follow from the outputs and any `neurons` signal."""
        apart = self.run(batch, signals, is_mixed) if self._tracer.needs_inference_mode(signals) else None
        with self.running(), differentiating(self.models):
            inputs: Any = batch.for_model()
            # Copies, so that the model may work in place, and may keep the lengths for its backward pass.
            call = self.prepare(batch, inputs.requires_grad_().clone())
            if apart is None:
                outputs, traces = self._traced(batch, call, signals, is_mixed)
            elif "neurons" in signals:
                with self._tracer.watching_neurons(len(batch), is_mixed and call.is_padded) as read_neurons:
                    outputs = self.read(self.forward(call), batch)
                traces = {"neurons": read_neurons(apart[1]["h"])}
            else:
                outputs, traces = self.read(self.forward(call), batch), {}
            gradients = gradients_of(values(outputs, traces.get("neurons")), inputs)
        if apart is not None:
            return *apart, gradients
        assert isinstance(outputs, Tensor)
        detached = {name: Trace(trace.states.detach(), trace.lengths) for name, trace in traces.items()}
        return outputs.detach(), detached, gradients

    def _traced(self, batch: Batch, call: Call, signals: Collection[str], is_mixed: bool) -> tuple[Outputs, Signals]:
        unpad = partial(self._without_padding, call=call, batch=batch) if call.is_padded else None
        with self._casting():
            output, traces = self._tracer.trace(lambda: self.forward(call), len(batch), signals, unpad, is_mixed)
        return self.read(output, batch), traces

    def forward(self, call: Call) -> list[Any]:
        """The model's own output, and then each peer's."""
        outputs = []
        with self._casting(), replacing_forward({lstm: unpacking(lstm.forward) for lstm in self._lstms}):
            for model in self.members:
                if self._reset is not None:
                    self._reset(model)
                outputs.append(model(*call.args, **call.kwargs))
        return outputs

    def read(self, raw: list[Any], batch: Batch) -> Outputs:
        """Several models' scores are put side by side."""
        if self._postprocess is not None:
            raw = [self._postprocess(each, **self._lengths(batch) if self._decodes_lengths else {}) for each in raw]
        outputs, *others = (read_outputs(each, len(batch)) for each in raw)
        if isinstance(outputs, list):
            return outputs
        if any(getattr(other, "shape", None) != outputs.shape for other in others):
            raise UserError(f"Each of 'peers' must give {outputs.shape[1]} scores for an input, as the model does.")
        return (torch.cat([outputs, *others], 1) if others else outputs).to(self.device)  # type: ignore[list-item]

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
                with torch.autocast("cpu", enabled=False):  # Or a rough run's would reach the preprocessing.
                    self._steps_by_length[length] = int(self.run(batch[[row]])[1]["h"].steps)
        known = torch.tensor([self._steps_by_length[length] for length in lengths], device=self.device)
        return Trace(trace.states, known.clamp_(max=steps))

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


def _load_model(project: Project, key: str, reference: str) -> nn.Module:
    load = project.load(key, reference)
    # Seeded, so that weights which the function leaves random are the same in every worker.
    with project.loading(f"'{key}: {reference}'"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = load if isinstance(load, nn.Module) else load()
        if not isinstance(model, nn.Module):
            raise UserError(f"'{key}: {reference}' returned {type(model).__name__}. It must return a torch.nn.Module.")
        for part in model.modules():
            if isinstance(part, nn.DataParallel):
                part.device_ids = []  # Each worker has one device; with none listed, it calls its module as is.
        return model.eval()
