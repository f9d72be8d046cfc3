"""Every name of PyTorch's that is not public. `tests/torch/test_private.py` holds each to the installed version."""

import inspect
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch._decomp.decompositions import upsample_compute_output_size
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import exceptions_allowed_to_be_fallback
from torch._dynamo.symbolic_convert import TensorifyState
from torch._functorch import config as aot_config
from torch._inductor import config as inductor_config
from torch._prims_common import suggest_memory_format
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, guard_scalar
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from .._binary import LowtideError

aten = torch.ops.aten

Boxed = Callable[[list[Any]], Sequence[Any]]

UNTRACEABLE = exceptions_allowed_to_be_fallback
"""What a backend may raise to have Dynamo run the code in eager mode."""

READS_DATA = (*UNTRACEABLE, GuardOnDataDependentSymNode)
"""What tracing raises where code depends on data, with `fullgraph=True` or without."""

LETS_GO_OF_TANGENTS = hasattr(torch.autograd.Function, "boxed_grads_call")
"""Whether autograd lets a backward pass free the gradients that it is given."""


# Dynamo


def ends_at_graph_break(module: GraphModule) -> bool:
    reason = getattr(module, "compile_subgraph_reason", None)
    return bool(reason and reason.graph_break)


@contextmanager
def fixed_floats(module: GraphModule, should_fix: Callable[[str, float], bool]) -> Iterator[None]:
    """Makes constants of floats that Dynamo passes as tensors, under guards. `should_fix` gets a name and a value."""
    symbols = set()
    for node in module.graph.find_nodes(op="placeholder"):
        argument = node.meta.get("grapharg")
        if not argument or not argument.pass_arg_as_tensor or any(user.target != "item" for user in node.users):
            continue
        number = node.meta["example_value"].item_memo
        if isinstance(number, torch.SymFloat) and should_fix(argument.source.name, number.node.hint):
            symbols.add(str(number.node._expr))
            for user in list(node.users):
                user.replace_all_uses_with(guard_scalar(number))
                module.graph.erase_node(user)
    module.recompile()
    # AOTAutograd would otherwise find the symbols unused, and have Dynamo start over.
    symbols -= TensorifyState.force_specializations
    TensorifyState.force_specializations |= symbols
    try:
        yield
    finally:
        TensorifyState.force_specializations -= symbols


def skip_logging(methods: Iterable[Callable[..., Any]]) -> None:
    torch._dynamo.config.ignore_logging_functions.update(methods)


def on_each_compile(backend: Callable[..., Any], prepare: Callable[[], None]) -> None:
    """PyTorch 2.13 lacks this hook."""
    vars(backend)["_dynamo_backend_init"] = prepare


def on_recompile_limit(tell: Callable[[str], None]) -> None:
    """Calls `tell` with each function that Dynamo gives up on. No backend hears of that, but the log does."""

    def listen(record: logging.LogRecord) -> bool:
        if str(record.msg).startswith("torch._dynamo hit config.") and isinstance(record.args, tuple):
            tell(str(record.args[2]))
        return True

    logging.getLogger("torch._dynamo.convert_frame").addFilter(listen)


# AOTAutograd


def trace(module: GraphModule, inputs: Sequence[Any], **compilers: Any) -> Callable[..., Any]:
    # Left alone, AOTAutograd expects `backward()` inside of autocast, which PyTorch tells its users to avoid.
    autocast = aot_config.backward_pass_autocast
    with (
        aot_config.patch(backward_pass_autocast="off" if autocast == "same_as_forward" else autocast),
        # Without this, a draw whose result is not used is dropped, and all later draws differ from eager mode's.
        inductor_config.patch(fallback_random=True),
    ):
        return aot_autograd(**compilers)(module, inputs)


def boxed(run: Boxed) -> Boxed:
    """Has the arguments come as one list, of which the caller keeps no copy."""

    def call(arguments: list[Any]) -> Sequence[Any]:
        return run(arguments)

    vars(call)["_boxed_call"] = True
    return call


def updated_inputs(module: GraphModule) -> dict[int, int]:
    """For each output that is the new contents of an input, the position of that input."""
    sources = [node.meta["desc"] for node in module.graph.find_nodes(op="placeholder")]
    purposes = enumerate(module.graph.output_node().meta["desc"])
    return {index: sources.index(item.mutated_input) for index, item in purposes if hasattr(item, "mutated_input")}


def written_inputs(module: GraphModule) -> set[int]:
    """The positions of the updated inputs among the caller's, of which AOTAutograd may merge or split some."""
    positions = set()
    for item in module.graph.output_node().meta["desc"]:
        if source := getattr(item, "mutated_input", None):
            while not hasattr(source, "idx"):
                source = source.base_of if hasattr(source, "base_of") else source.base
            positions.add(source.idx)
    return positions


def is_forward(node: Node) -> bool:
    """AOTAutograd tags all of the forward pass, but not all of the backward pass."""
    return node.meta.get("partitioner_tag") in ("is_forward", "must_be_in_forward")


def checkpoint_of(node: Node) -> int | None:
    """The call of `checkpoint` that would compute a node again, if there is one."""
    policy = node.meta.get("recompute")
    if policy is None or not policy.name.endswith("RECOMPUTE") or not is_forward(node):
        return None
    return node.meta["ac_graph_id"]


def module_path(node: Node) -> str | None:
    """The innermost module that a node comes from, as Python code such as `L['self'].layers[0]`."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    return list(stack.values())[-1][0] if stack else None


_UPSAMPLING = (
    *(aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_bicubic2d, aten.upsample_trilinear3d),
    *(aten.upsample_nearest1d, aten.upsample_nearest2d, aten.upsample_nearest3d),
    *(aten._upsample_nearest_exact1d, aten._upsample_nearest_exact2d, aten._upsample_nearest_exact3d),
)
_DECOMPOSING_KEYS = (torch._C.DispatchKey.Autograd, torch._C.DispatchKey.CompositeImplicitAutograd)


@contextmanager
def eager_kernels(is_exact: bool) -> Iterator[None]:
    """Keeps tracing from replacing kernels by formulas, which round otherwise and are slow unless they are fused."""
    whole = [*_UPSAMPLING, aten.multi_margin_loss, aten.multilabel_margin_loss_forward]
    if is_exact:
        # It updates statistics without saying so, and so cannot be repeated as its replacement can.
        whole.append(aten.cudnn_batch_norm)
    changes: dict[Any, dict[Any, Any]] = {packet.default: dict.fromkeys(_DECOMPOSING_KEYS) for packet in whole}
    for packet in _UPSAMPLING:
        changes[packet.vec] = dict.fromkeys(_DECOMPOSING_KEYS, _by_output_size(packet.default))
        gradient = getattr(aten, f"{packet.__name__}_backward").default
        changes[gradient] = {torch._C.DispatchKey.Meta: _gradient_shape(packet)}
    originals = {op: dict(op.py_kernels) for op in changes}
    for op, change in changes.items():
        _set_kernels(op, {key: kernel for key, kernel in (originals[op] | change).items() if kernel})
    try:
        yield
    finally:
        for op, kernels in originals.items():
            _set_kernels(op, kernels)


def _set_kernels(op: Any, kernels: Mapping[Any, Any]) -> None:
    op.py_kernels.clear()
    op.py_kernels.update(kernels)
    op._dispatch_cache.clear()


def _by_output_size(op: Any) -> Callable[..., torch.Tensor]:
    """What ATen does with scale factors, but on symbolic sizes."""

    def upsample(given: torch.Tensor, size: Any, *rest: Any) -> torch.Tensor:
        *flags, factors = rest
        return op(given, upsample_compute_output_size(given.size(), size, factors), *flags, *(factors or ()))

    return upsample


def _gradient_shape(packet: Any) -> Callable[..., torch.Tensor]:
    """ATen's own rule takes no symbolic sizes."""
    keeps_format = packet not in (aten.upsample_bicubic2d, aten.upsample_nearest3d, aten._upsample_nearest_exact3d)

    def rule(given: torch.Tensor, _output_size: Any, input_size: Any, *_: Any) -> torch.Tensor:
        order = suggest_memory_format(given) if keeps_format else torch.contiguous_format
        return torch.empty(input_size, dtype=given.dtype, device=given.device, memory_format=order)

    return rule


# Symbols and ops


def expression(number: Any) -> tuple[Any, Any]:
    """A symbolic number as SymPy has it, and its value while it was traced. That is None if it depends on data."""
    return number.node.expr, number.node.hint


def conditions(number: Any) -> list[Any]:
    """What Dynamo's guards demand of the symbols of the trace that a number is from."""
    environment = number.node.shape_env
    found = [guard.expr for guard in environment.guards]
    for symbol, bounds in environment.var_to_range.items():
        if bounds.upper.is_Integer:
            found.append(symbol <= bounds.upper)
    return found


def schema(op: Any) -> Any:
    """None for anything but an overload of an op."""
    return op._schema if isinstance(op, torch._ops.OpOverload) else None


def is_foreign_function(op: Any) -> bool:
    """Whether it is an op from outside ATen that has its own kernel, and neither changes nor views its operands."""
    if isinstance(op, torch._ops.OpOverloadPacket):
        return all(is_foreign_function(getattr(op, name)) for name in op.overloads())
    if not schema(op) or op.namespace in ("aten", "prims"):
        return False
    is_composite = op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    return not (is_composite or op.is_view or schema(op).is_mutable)


class Answering(TorchDispatchMode):
    """A context in which an op gives these results, and its kernel does not run."""

    def __init__(self, op: Any, results: list[torch.Tensor]) -> None:
        super().__init__()
        self.op, self.results = op, results

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.op not in (func, func.overloadpacket):
            return func(*args, **(kwargs or {}))
        first, *others = schema(func).returns
        if others:
            return tuple(self.results)
        return self.results if isinstance(first.type, torch.ListType) else self.results[0]


# Tensors and autograd


def version(tensor: torch.Tensor) -> int:
    return tensor._version


def storage_id(storage: torch.UntypedStorage) -> int:
    return storage._cdata


def holders(storage: torch.UntypedStorage) -> int:
    """Goes up by one for each tensor that lies in a storage."""
    return torch._C._storage_Use_Count(storage._cdata)


def is_weight(tensor: torch.Tensor) -> bool:
    """Whether it is a parameter, or a view of one."""
    return isinstance(tensor, torch.nn.Parameter) or isinstance(tensor._base, torch.nn.Parameter)


def plain_tensors(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that hold the bytes of a subclass, such as a shard."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor]
    parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
    return [plain for part in parts if isinstance(part, torch.Tensor) for plain in plain_tensors(part)]


def calling_context() -> Any:
    """The context of the autograd function that is calling, which AOTAutograd does not pass on."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        # Reading a frame's locals makes it hold them longer, so only that function's are read.
        if frame.f_code.co_name in ("forward", "backward") and frame.f_code.co_varnames[:1] == ("ctx",):
            return frame.f_locals["ctx"]
    raise LowtideError(f"PyTorch {torch.__version__} calls a compiled graph in a way that lowtide does not know")


def retains_graph() -> bool:
    return torch._C._autograd._get_current_graph_task_keep_graph()


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_in_checkpoint() -> bool:
    """Whether hooks such as those of `checkpoint` and `save_on_cpu` want autograd to hold nothing."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


def sequence_number(function: Any) -> int:
    """Tells one of autograd's nodes from all others, without keeping it alive."""
    return function._sequence_nr()


def saved_by(function: Any) -> list[torch.Tensor]:
    """What one of autograd's nodes holds for its backward pass. No hook is run."""
    found = []
    for name in dir(function):
        if name.startswith("_raw_saved_"):
            try:
                saved = getattr(function, name)
            except RuntimeError:  # It has been freed.
                continue
            found += [item.data for item in (saved if isinstance(saved, tuple) else [saved])]
    return [item for item in found if isinstance(item, torch.Tensor)]


def bucket_bytes() -> int | None:
    """What the buckets of a `DistributedDataParallel` take beside the gradients, during its forward pass."""
    wrapper = torch.nn.parallel.DistributedDataParallel._get_active_ddp_module()
    if wrapper is None:
        return None
    if wrapper.gradient_as_bucket_view:
        return 0
    return sum(weight.nbytes for weight in wrapper.parameters() if weight.requires_grad)


@contextmanager
def with_autograd() -> Iterator[None]:
    """Switches it on again inside a kernel."""
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False), torch.enable_grad():
        yield


def without_autocast() -> Any:
    return torch._C._DisableAutocast()


@contextmanager
def undisturbed() -> Iterator[None]:
    """Runs kernels as they are, whatever modes the caller is in."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), without_autocast(), torch.no_grad():
        yield


def cpu_peak(run: Callable[[], Any]) -> tuple[int, Any]:
    """The most bytes that a call holds in the CPU's allocator, and its result.

    That allocator keeps no statistics. The legacy profiler hears it, and on a new thread it can run beside the user's.
    """
    profiler = torch._C._profiler
    config = profiler.ProfilerConfig(
        profiler.ProfilerState.CPU, False, True, False, False, False, profiler._ExperimentalConfig()
    )
    torch.autograd._enable_profiler_legacy(config)
    try:
        result = run()
    finally:
        threads = torch.autograd._disable_profiler_legacy()
    changes = [[event.cpu_memory_usage() for event in events] for events in threads]
    return sum(max(itertools.accumulate(thread, initial=0)) for thread in changes), result


# Inductor


def compile_with_inductor(module: GraphModule, inputs: Sequence[Any], check: Callable[[int], None]) -> Any:
    """`check` is told the most bytes that the new buffers will take at a time, before any code is generated."""
    from torch._inductor.compile_fx import compile_fx

    def after_fusion(kernels: list[Any]) -> list[Any]:
        check(_peak_of(kernels))
        return kernels

    settings = {
        "_post_fusion_custom_pass": after_fusion,
        # These would change the order, the lifetimes or the layouts after the check, or leave the check out.
        **dict.fromkeys(["reorder_for_peak_memory", "allow_buffer_reuse", "layout_optimization"], False),
        **dict.fromkeys(["comprehensive_padding", "shape_padding", "graph_partition", "fx_graph_cache"], False),
    }
    with aot_config.patch(enable_autograd_cache=False):
        return compile_fx(module, list(inputs), config_patches=settings)


def _peak_of(kernels: list[Any]) -> int:
    from torch._inductor import ir
    from torch._inductor.virtualized import V

    last_reads = {read.name: step for step, kernel in enumerate(kernels) for read in kernel.unmet_dependencies}
    last_reads.update(dict.fromkeys(V.graph.get_output_names(), len(kernels)))
    live = peak = 0
    freed = [0] * (len(kernels) + 1)
    for step, kernel in enumerate(kernels):
        for buffer in kernel.get_outputs():
            # What only its own kernel reads is never stored, and a tuple's members count for it.
            is_stored = buffer.get_name() in last_reads or kernel.is_extern()
            if is_stored and isinstance(buffer.node.get_output_spec(), ir.Layout):
                size = V.graph.sizevars.optimization_hint(buffer.node.get_numel()) * buffer.node.get_dtype().itemsize
                # A buffer that another one changes or lies in lives as long as that, so take it to live to the end.
                is_shared = any(
                    user.node.get_name() != "OUTPUT" and _reuses(user.node, buffer) for user in buffer.users
                )
                live += size
                freed[len(kernels) if is_shared else last_reads.get(buffer.get_name(), step)] += size
        peak = max(peak, live)
        live -= freed[step]
    return peak


def _reuses(kernel: Any, buffer: Any) -> bool:
    return any(buffer.get_name() in (*other.get_aliases(), *other.get_mutations()) for other in kernel.get_outputs())


def is_recompile_limit(error: Exception) -> bool:
    return isinstance(error, torch._dynamo.exc.FailOnRecompileLimitHit)
