"""What a GPU would be asked to do, found out without one."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

META = torch.device("meta")


class Operations(TorchDispatchMode):
    """Lists torch's operations. On a GPU, each costs the host a launch."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.append(str(function))
        return function(*args, **kwargs or {})
