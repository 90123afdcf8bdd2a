"""Known faults that a failure's last words can show: the values of `Failure.diagnosis`."""

import re

GPU_OUT_OF_MEMORY = "GpuOutOfMemory"
GPU_FAULT = "GpuFault"
"""The node's GPU or its driver is broken. Nothing that a job's own code can cause counts."""

_OUT_OF_MEMORY = re.compile(
    r"(?:CUDA|HIP) out of memory"
    r"(?:\. Tried to allocate (\d{1,20}(?:\.\d{1,3})? (?:[KMG]iB|bytes)))?"
    r"|(?:CUDA|HIP) error: out of memory|(?:Cuda|HIP) failure (?:\d+ )?'out of memory'"
)
_GPU_FAULT = re.compile(
    r"uncorrectable (?:ECC|NVLink) error|(?:CUDA_ERROR_ECC_|cudaErrorECC)Uncorrectable"
    r"|fallen off the bus|GPU is lost"
    # Memory, NVLink, bus and firmware errors. A bad kernel raises others, such as 13, 31 and 43.
    r"|\bXid(?: \([\w:.]+\))?:? (?:48|62|64|74|79|94|95|119|120|140)\b"
    # Only these errors of the container toolkit are the node's. The image causes its requirement
    # and mount errors, and a user can name a device wrongly.
    r"|nvidia-container-cli: (?:initialization error|detection error|device error: .{0,40}GPU-)",
    re.IGNORECASE,
)
_NO_RANK = re.compile(
    r"(?:environment variable |^KeyError: ')(?:RANK|LOCAL_RANK|WORLD_SIZE|MASTER_ADDR|MASTER_PORT)"
    r"(?: expected|'$)"
)
_NO_ENVIRONMENT = re.compile(
    r"CUDA driver version is insufficient|NVIDIA driver on your system is too old"
    r"|unsupported toolchain|Unsupported \.version|UNSUPPORTED_PTX_VERSION"
    r"|No module named|cannot open shared object file"
    r"|executable file not found|: (?:command )?not found|exec: \".*\": No such file"
)
# The last is how `torch.save` reports a write that failed.
_NO_SPACE = re.compile(r"No space left on device|[Qq]uota exceeded|unexpected pos \d+ vs \d+")


def may_need_entrypoint(last_words: str) -> bool:
    """Whether it lacked what an entrypoint sets up: an environment, or CUDA's compatibility."""
    return bool(_NO_ENVIRONMENT.search(last_words))


def is_out_of_space(last_words: str) -> bool:
    """Whether a write failed because a disk or a quota was full."""
    return bool(_NO_SPACE.search(last_words))


def lacks_rank(exception: str) -> bool:
    """Whether a script looked for torch.distributed's variables, and found none."""
    return bool(_NO_RANK.search(exception))


def diagnose(last_words: str) -> tuple[str, str]:
    """The diagnosis and the size that did not fit. Either may be empty."""
    if _GPU_FAULT.search(last_words):
        return GPU_FAULT, ""
    if found := _OUT_OF_MEMORY.search(last_words):
        return GPU_OUT_OF_MEMORY, found[1] or ""
    return "", ""
