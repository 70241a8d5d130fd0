"""A pretend GPU: it computes on the CPU, says that it is CUDA or MPS, and refuses what those refuse.

    with pretend("cuda") as gpu:
        cli(f"fit {options} --trainer.accelerator cuda")
    assert gpu.on_device["convolution"]

A tensor is on it if its storage has a tag, so views and in-place results are too. It works in the thread that
enters it. It knows nothing of a card's streams, memory, rounding or speed.
"""

import os
from collections import Counter
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
MEMORY = 10**9
INTEGERS = {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
# Those that have a CPU kernel for integers, and none in `dtypesIfCUDA` of torch's OpInfo.
FLOATS_ONLY = {
    *(aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.mv, aten.addmv, aten.dot),
    *(aten.matmul, aten.linear, aten.einsum, aten.tensordot),
    *(aten.convolution, aten.conv1d, aten.conv2d, aten.conv3d),
    *(aten.avg_pool1d, aten.avg_pool2d, aten.avg_pool3d, aten.max_pool2d, aten.max_pool2d_with_indices),
    *(aten.upsample_bilinear2d, aten.upsample_bicubic2d),
    *(aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa),
}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
JOINING = {aten.cat, aten.stack}  # unlike arithmetic, they take no scalar from the host
HOST_ARGUMENTS = {"lengths", "batch_sizes"}  # of packed sequences


class DeviceFault(BaseException):
    """What a real device would refuse. It is no `Exception`, so that code with a fallback cannot hide it."""


def is_tagged(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.layout == torch.strided and getattr(tensor.untyped_storage(), "on_device", False)


def _tensors(value):
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, Tensor) else []


class Gpu:
    """`on_device` and `on_host` count the operations by name."""

    def __init__(self, kind):
        self.device, self.process = torch.device(kind, 0), os.getpid()
        self.on_device, self.on_host = Counter(), Counter()
        self.in_call = False  # in a function of torch whose temporary tensors belong on the device

    def tag(self, tensor):
        if os.getpid() != self.process:
            raise DeviceFault("A forked process cannot use the device.")
        if tensor.dtype == torch.float64 and self.device.type == "mps":
            raise DeviceFault("MPS has no float64.")
        with torch._C.DisableTorchFunction():
            tensor.untyped_storage().on_device = True
        return tensor


class _Kernels(TorchDispatchMode):
    """Sees each operation, also in backward passes. It tags the results, and refuses wrong operands."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        operation, named = function.overloadpacket, kwargs or {}
        given = dict(zip((argument.name for argument in function._schema.arguments), args, strict=False))
        given = {name: tensors for name, value in (given | named).items() if (tensors := _tensors(value))}
        if operation is aten.copy_:
            return function(*args, **named)
        tagged = any(is_tagged(tensor) for tensors in given.values() for tensor in tensors)
        if tagged:
            self._check(function, given)
        result = function(*args, **named)
        (self.gpu.on_device if tagged else self.gpu.on_host)[operation.__name__] += 1
        if tagged or (self.gpu.in_call and not given):
            is_packing = operation in (aten._pack_padded_sequence, aten._pad_packed_sequence)
            for tensor in _tensors(result[0] if is_packing else result):
                self.gpu.tag(tensor)
        return result

    def _check(self, function, given):
        operation, first = function.overloadpacket, next(iter(given.values()))[0]
        if operation in FLOATS_ONLY and first.dtype in INTEGERS:
            raise DeviceFault(f"{operation} has no kernel for {first.dtype}.")
        written = {a.name for a in function._schema.arguments if a.alias_info and a.alias_info.is_write}
        for name, tensors in given.items():
            if name in HOST_ARGUMENTS or (name == "indices" and operation in INDEXING):
                continue
            takes_scalars = name not in written and operation not in JOINING
            if not all(is_tagged(tensor) or (takes_scalars and not tensor.ndim) for tensor in tensors):
                raise DeviceFault(f"{operation} got `{name}` on the CPU, beside a tensor on the device.")


class _Moves(TorchFunctionMode):
    """Sees what Python asks of torch. It moves tensors, and says where they are."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu, kind = gpu, gpu.device.type
        self.answers = {
            Tensor.device.__get__: gpu.device,
            Tensor.is_cpu.__get__: False,
            Tensor.is_cuda.__get__: kind == "cuda",
            Tensor.is_mps.__get__: kind == "mps",
        }

    def __torch_function__(self, function, types, args=(), kwargs=None):
        named, tensors = dict(kwargs or {}), _tensors(args)
        tagged = any(map(is_tagged, tensors))
        if tagged and function in self.answers:
            return self.answers[function]
        if tagged and function in (Tensor.numpy, Tensor.__array__) and not named.get("force"):
            raise DeviceFault("NumPy cannot read a tensor on the device.")
        if function is Tensor.cpu or function is Tensor.cuda:
            return self._move(args[0], function.__name__)
        if function is Tensor.to:
            copy = named.pop("copy", False)
            device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args[1:], **named)
            if len(args) > 1 and isinstance(args[1], Tensor):
                device = self._place(args[1])
            return self._move(args[0], device or self._place(args[0]), dtype, non_blocking, layout, copy)
        if named.get("device") is not None and function is not torch._C._nn._parse_to:
            if function in (torch.as_tensor, torch.asarray):
                made = function(*args, **named | {"device": "cpu"})
                return self._move(made, named["device"])
            return self._create(function, args, named)
        if function in (Tensor.new_tensor, Tensor.__deepcopy__) and is_tagged(args[0]):
            with self._calling(True):
                return self.gpu.tag(function(*args, **named))
        with self._calling(tagged):
            return function(*args, **named)

    def _place(self, tensor):
        return self.gpu.device if is_tagged(tensor) else tensor.device

    def _is_ours(self, device):
        return torch.device(device).type == self.gpu.device.type

    def _move(self, tensor, device, dtype=None, non_blocking=False, layout=None, copy=False):
        arrives, layout = self._is_ours(device), layout or torch.preserve_format
        if arrives == is_tagged(tensor):
            return tensor.to("cpu" if arrives else device, dtype, copy=copy, memory_format=layout)
        if non_blocking and not (arrives and self.gpu.device.type == "cuda"):
            raise DeviceFault("Only a copy to CUDA is safe without blocking.")
        moved = torch.empty_like(tensor, dtype=dtype, memory_format=layout)
        vars(moved.untyped_storage()).clear()
        return (self.gpu.tag(moved) if arrives else moved).copy_(tensor)

    def _create(self, function, args, named):
        if not self._is_ours(named["device"]):
            made = function(*args, **named)
            return self._move(made, "cpu") if isinstance(made, Tensor) and is_tagged(made) else made
        return self.gpu.tag(function(*args, **named | {"device": "cpu"}))

    @contextmanager
    def _calling(self, on_device):
        before, self.gpu.in_call = self.gpu.in_call, on_device
        try:
            yield
        finally:
            self.gpu.in_call = before


def _pin(tensor):
    if is_tagged(tensor):
        raise DeviceFault("Only a tensor on the CPU can be pinned.")
    return tensor.clone()


def _answer(value=None):
    return lambda *_, **__: value


def _driver(kind):
    """What torch and Lightning would ask a driver, by the name of what asks."""
    autocast = torch.autocast.__init__

    def autocast_on_cpu(self, device_type, *args, **kwargs):
        autocast(self, "cpu", *args, **kwargs)

    state = torch.get_rng_state()  # the CPU's generator draws for the device, so that results can be compared
    shared = {
        "torch.autocast.__init__": autocast_on_cpu,
        "torch.cuda.is_available": _answer(kind == "cuda"),
        "torch.cuda.device_count": _answer(int(kind == "cuda")),
        "torch.backends.mps.is_available": _answer(kind == "mps"),
        "lightning_fabric.accelerators.mps.MPSAccelerator.is_available": _answer(kind == "mps"),
        "torch.accelerator.current_accelerator": _answer(),
        **{f"torch.{kind}.{name}": _answer() for name in ("synchronize", "manual_seed", "set_rng_state")},
        f"torch.{kind}.get_rng_state": _answer(state),
    }
    if kind == "mps":
        return shared
    return shared | {
        "torch.Tensor.pin_memory": _pin,
        "torch.backends.cudnn.is_acceptable": _answer(False),
        "torch.accelerator.is_available": _answer(True),
        "torch.accelerator.current_device_index": _answer(0),
        "torch.accelerator.set_device_index": _answer(),
        "torch.cuda.set_device": _answer(),
        "torch.cuda.current_device": _answer(0),
        "torch.cuda.get_device_name": _answer("Pretend GPU"),
        "torch.cuda.get_device_capability": _answer((8, 0)),
        "torch.cuda.get_device_properties": _answer(SimpleNamespace(total_memory=MEMORY, major=8)),
        "torch.cuda.is_bf16_supported": _answer(True),
        "torch.cuda.is_current_stream_capturing": _answer(False),
        "torch.cuda.mem_get_info": _answer((MEMORY, MEMORY)),
        "torch.cuda.max_memory_allocated": _answer(MEMORY),
        "torch.set_float32_matmul_precision": _answer(),  # some CPUs would obey it
    }


@contextmanager
def pretend(kind="cuda"):
    """Within this block the machine has one GPU of this kind, `cuda` or `mps`."""
    gpu = Gpu(kind)
    with ExitStack() as stack:
        for name, stand_in in _driver(kind).items():
            stack.enter_context(patch(name, stand_in))
        with _Kernels(gpu), _Moves(gpu):
            yield gpu
