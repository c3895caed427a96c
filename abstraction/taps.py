"""Two ways to see the layers' outputs of a running model, without changing what it computes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence
from torch.utils._python_dispatch import TorchDispatchMode

Role = Literal["recurrent", "block", "convolution", "dense", "other"]


class Sighting(NamedTuple):
    """One call of one layer."""

    name: str
    type_name: str
    role: Role
    value: Tensor | PackedSequence
    arguments: Sequence[Any] = ()
    """An operator's."""


Listener = Callable[[Sighting], None]


def tap_modules(modules: Mapping[str, tuple[nn.Module, Role]], listen: Listener) -> AbstractContextManager[None]:
    """Reports each call of the named modules.

    It wraps `forward` on the instance. A forward hook would miss direct calls of `forward`, and would make
    torch's transformer layers leave their fast path, which changes their rounding.
    """
    return replacing_forward(
        {module: _reporting(name, module, role, listen) for name, (module, role) in modules.items()}
    )


@contextmanager
def replacing_forward(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    replaced = [(module, vars(module).get("forward")) for module in forwards]
    for module, forward in forwards.items():
        vars(module)["forward"] = forward
    try:
        yield
    finally:
        for module, previous in replaced:
            del vars(module)["forward"]
            if previous is not None:
                vars(module)["forward"] = previous


def tappable_modules(model: nn.Module) -> dict[str, tuple[nn.Module, Role]]:
    """Every module that runs as Python, by name."""
    stacked = {
        child for parent in model.modules() if isinstance(parent, nn.ModuleList | nn.Sequential) for child in parent
    }
    return {
        name or "model": (module, _role(module, module in stacked))
        for name, module in model.named_modules()
        if not isinstance(module, torch.jit.ScriptModule) and (name or _role(module, False) == "recurrent")
    }


def _role(module: nn.Module, is_stacked: bool) -> Role:
    if isinstance(module, nn.RNNBase | nn.RNNCellBase):
        return "recurrent"
    if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return "convolution"
    if isinstance(module, nn.Linear | nn.LayerNorm | nn.Embedding | nn.MultiheadAttention):
        return "dense"
    return "block" if is_stacked and next(module.children(), None) is not None else "other"


def _reporting(name: str, module: nn.Module, role: Role, listen: Listener) -> Callable[..., Any]:
    forward = module.forward

    def reporting_forward(*args: Any, **kwargs: Any) -> Any:
        output = forward(*args, **kwargs)
        value = first_tensor(output)
        if value is not None:
            listen(Sighting(name, type(module).__name__, role, value))
        return output

    return reporting_forward


def first_tensor(output: Any) -> Tensor | PackedSequence | None:
    """The first tensor in nested tuples, lists and dicts."""
    if isinstance(output, Tensor | PackedSequence):
        return output
    parts = output.values() if isinstance(output, Mapping) else output
    if isinstance(output, Mapping | tuple | list):
        return next((found for part in parts if (found := first_tensor(part)) is not None), None)
    return None


_VIEWS = torch._C.DispatchKey.ADInplaceOrView
_SEQUENCE_OPERATORS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_OPERATOR_ROLES: dict[str, Role] = {
    **dict.fromkeys(_SEQUENCE_OPERATORS, "recurrent"),
    **{f"{name}_cell": "recurrent" for name in _SEQUENCE_OPERATORS},
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "convolution", "_convolution"), "convolution"),
    **dict.fromkeys(("linear", "layer_norm"), "dense"),
}


def precision_of(arguments: Sequence[Any]) -> AbstractContextManager[Any]:
    """A recurrent operator's. Autocast is off while one is watched, but has left its mark on the input."""
    inputs = arguments[0]
    is_half = inputs.dtype in (torch.float16, torch.bfloat16)
    return torch.autocast(inputs.device.type, inputs.dtype) if is_half else nullcontext()


class QuietDispatchMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch would otherwise import its compiler, which takes a second, only to keep it out of here."""
        return False


class OperatorTap(QuietDispatchMode):
    """Reports torch's own operators, which also show inside TorchScript. Needs inference mode.

    A call is named after the module that owns its weights, or else numbered in order of appearance.
    """

    def __init__(self, owners: Mapping[int, str], listen: Listener, lstm: Callable[..., Any] | None = None) -> None:
        """`lstm` stands in for torch's."""
        super().__init__()
        self._lstm = lstm
        self._owners = dict(owners)
        self._unowned = 0
        self._listen = listen
        self._order: Tensor | None = None
        self._order_is_used = False

    @staticmethod
    def owners(model: nn.Module) -> dict[int, str]:
        return {id(weight): name.rpartition(".")[0] or "model" for name, weight in model.named_parameters()}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        operator = func.overloadpacket.__name__
        # A mode turns off the tracking of views. An RNN then takes another route inside, and rounds differently.
        precision = precision_of(args) if _OPERATOR_ROLES.get(operator) == "recurrent" else nullcontext()
        with torch._C._SetExcludeDispatchKeyGuard(_VIEWS, operator not in _SEQUENCE_OPERATORS), precision:
            output = (self._lstm if self._lstm and operator == "lstm" else func)(*args, **(kwargs or {}))
        if operator in ("sort", "argsort") and args[0].ndim == 1:
            self._note_sort(args[0], output[1] if operator == "sort" else output)
        role = _OPERATOR_ROLES.get(operator)
        if role is None:
            return output
        value: Any = first_tensor(output)
        weights = first_tensor(args[2:] if role == "recurrent" else args[1:])
        if operator in _SEQUENCE_OPERATORS and func is func.overloadpacket.data:
            value, weights = self._packed(value, args[1]), args[3][0]
        if weights is not None:
            self._listen(Sighting(self._name(operator, id(weights)), operator, role, value, args))
        return output

    def _note_sort(self, values: Tensor, order: Tensor) -> None:
        """Packing needs the longest first, so a sort of the lengths, or of their negatives, reorders the batch."""
        if len(order) and (values[order[0]] >= values[order[-1]] or values[order[-1]] < 0):
            continues = self._order is not None and not self._order_is_used and len(self._order) == len(order)
            self._order = self._order[order] if self._order is not None and continues else order
            self._order_is_used = False

    def _packed(self, data: Tensor, batch_sizes: Tensor) -> PackedSequence:
        self._order_is_used = True
        if self._order is None or len(self._order) != batch_sizes[0]:
            return PackedSequence(data, batch_sizes)
        return PackedSequence(data, batch_sizes, self._order.to(data.device))

    def _name(self, operator: str, weights: int) -> str:
        if weights not in self._owners:
            self._owners[weights] = f"{operator}#{self._unowned}"
            self._unowned += 1
        return self._owners[weights]
