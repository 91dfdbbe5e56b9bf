"""Whether this machine has a GPU that the installed PyTorch can use."""

import ctypes
import re
import warnings

NO_GRAPHS = "METATRANSFER_NO_CUDA_GRAPHS"
"""With this environment variable, no CUDA graph is recorded. It is set once one has failed."""


def has_nvidia_driver() -> bool:
    """Tell whether there is a driver, without importing PyTorch, which takes seconds."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


def count_gpus() -> int:
    """Return how many GPUs this process can use."""
    if not has_nvidia_driver() or gpu_fault():
        return 0
    import torch

    return torch.cuda.device_count()


def gpu_bytes() -> int | None:
    """Return the memory of this machine's smallest GPU, or None if it can use none."""
    import torch

    sizes = (torch.cuda.get_device_properties(index).total_memory for index in range(count_gpus()))
    return min(sizes, default=None)


def gpu_fault() -> str | None:
    """Say why the first GPU cannot be used, or return None if it can."""
    import torch

    # PyTorch's own warnings on these faults run to many lines.
    with warnings.catch_warnings(action="ignore"):
        if not torch.cuda.is_available():
            return f"PyTorch {torch.__version__} finds no usable CUDA device"
        name, capability = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
    built_for = [
        divmod(int(n), 10) for n in re.findall(r"_(\d+)", " ".join(torch.cuda.get_arch_list()))
    ]
    if built_for and capability < min(built_for):
        has, needs = ("{}.{}".format(*version) for version in (capability, min(built_for)))
        return (
            f"the {name} has compute capability {has}, and PyTorch {torch.__version__} needs "
            f"{needs}. A build of PyTorch for an older CUDA may work"
        )
    return None
