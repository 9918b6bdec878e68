"""Chooses the learner's device by running a real kernel, and says why a GPU cannot be used."""

import shutil
import subprocess
from dataclasses import dataclass

import torch

from playfleet.core.errors import PlayfleetError

# pip before 23.2 finds none of torch's dependencies on PyTorch's index.
_INSTALL = (
    "In playfleet's environment, run: python -m pip install --upgrade pip, and then: "
    "python -m pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/"
)
_MIN_DRIVER = {11: 450, 12: 525, 13: 580}  # by CUDA's major version
_BLACKWELL = (10, 0)  # RTX 50 cards are 12.0; all of this generation need CUDA 12.8


@dataclass(frozen=True, slots=True)
class GpuFacts:
    """What torch and nvidia-smi report about this machine's GPU."""

    torch_version: str
    torch_cuda: str | None  # None in a CPU-only build
    architectures: tuple[int, ...] = ()  # that this torch has kernels for; 86 means 8.6
    card: str | None = None  # this and the next three are from nvidia-smi
    driver: str | None = None
    capability: tuple[int, int] | None = None
    driver_error: str | None = None
    kernel_error: str | None = None  # None if a kernel ran and gave the right answer


@dataclass(frozen=True, slots=True)
class GpuDiagnosis:
    """Whether the GPU can be used, with an explanation for the user."""

    usable: bool
    present: bool  # an NVIDIA card or driver was found
    message: str  # what was found, and the cure if one is needed


def choose_device(requested: str | None) -> tuple[str, list[str]]:
    """Return the device to learn on, and warnings. Raises if a requested one does not work."""
    if requested is None:
        gpu = diagnose_gpu()
        if gpu.usable:
            return "cuda", []
        return "cpu", [f"Learning on the CPU. {gpu.message}"] if gpu.present else []
    requested = requested.strip().lower()
    error = _kernel_error(requested)
    if error is None:
        return requested, []
    if requested.startswith("cuda") and not (gpu := diagnose_gpu()).usable:
        error = gpu.message
    raise PlayfleetError(
        f"The device '{requested}' cannot be used. {error} To go on without it, "
        "pass --torch-device cpu."
    )


def diagnose_gpu() -> GpuDiagnosis:
    """Test this machine's GPU, and explain the result."""
    return diagnose(gather_facts())


def diagnose(facts: GpuFacts) -> GpuDiagnosis:
    """Decide from the facts whether the GPU is usable, and if not, what would fix it."""
    if facts.kernel_error is None:
        found = f"{facts.card or 'The GPU'} ran a kernel with torch {facts.torch_version}."
        return GpuDiagnosis(True, True, found)
    if facts.card is None and facts.driver_error is None:
        return GpuDiagnosis(False, False, "No NVIDIA card or driver was found.")
    return GpuDiagnosis(False, True, _cause_and_cure(facts))


def _cause_and_cure(facts: GpuFacts) -> str:
    torch_build = f"torch {facts.torch_version}"
    if "mismatch" in f"{facts.driver_error} {facts.kernel_error}".lower():
        return (
            "The NVIDIA driver that is running and its libraries are of different versions, "
            "as happens after an update. Reboot, and reinstall the driver if that does not help."
        )
    if facts.driver_error:
        return f"The NVIDIA driver does not answer ({facts.driver_error}). Reinstall it and reboot."
    driver = int((facts.driver or "0").split(".")[0])
    is_new = facts.capability is not None and facts.capability >= _BLACKWELL
    build = ("cu130" if driver >= _MIN_DRIVER[13] else "cu128") if is_new else "cu126"
    if facts.torch_cuda is None:
        return f"{facts.card} is there, but {torch_build} is CPU-only. {_INSTALL}{build}"
    min_driver = _MIN_DRIVER.get(int(facts.torch_cuda.split(".")[0]), 0)
    if driver < min_driver:
        return (
            f"The NVIDIA driver is {facts.driver}, and {torch_build} (CUDA {facts.torch_cuda}) "
            f"needs {min_driver} or later. Update the driver."
        )
    if facts.capability and facts.architectures:
        major, minor = facts.capability
        too_new = major > max(facts.architectures) // 10
        if too_new or 10 * major + minor < min(facts.architectures):
            return (
                f"{facts.card} (compute capability {major}.{minor}) is too "
                f"{'new' if too_new else 'old'} for {torch_build}. {_INSTALL}{build}"
            )
    return (
        f"{facts.card} failed to run a kernel: {facts.kernel_error} Check CUDA_VISIBLE_DEVICES, "
        "and in nvidia-smi whether another program has filled the card."
    )


def gather_facts() -> GpuFacts:
    """Query torch and nvidia-smi, and try a kernel on the GPU."""
    card, driver, capability, driver_error = _ask_driver()
    names = [name for name in torch.cuda.get_arch_list() if name.startswith("sm_")]
    return GpuFacts(
        torch_version=torch.__version__,
        torch_cuda=torch.version.cuda,
        architectures=tuple(int(name[3:].rstrip("af")) for name in names),
        card=card,
        driver=driver,
        capability=capability,
        driver_error=driver_error,
        kernel_error=_kernel_error("cuda"),
    )


def _ask_driver() -> tuple[str | None, str | None, tuple[int, int] | None, str | None]:
    """The first card's name, driver version and compute capability, or why there are none."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return None, None, None, None

    def ask(fields: str) -> tuple[bool, str]:
        command = [program, f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=False)
        except (OSError, subprocess.TimeoutExpired) as error:
            return False, str(error)
        return done.returncode == 0, (done.stdout or done.stderr).strip().partition("\n")[0]

    answered, line = ask("name,driver_version")
    if not answered:
        return None, None, None, line or "nvidia-smi failed"
    card, _, driver = line.rpartition(", ")
    major, _, minor = ask("compute_cap")[1].partition(".")  # old drivers lack this field
    return card, driver, (int(major), int(minor)) if (major + minor).isdigit() else None, None


def _kernel_error(device: str) -> str | None:
    """Run a test kernel and return its error. `is_available` is also true for a card too new."""
    try:
        ones = torch.ones(8, 8, device=device)
        total = (ones @ ones).double().sum().item()  # the normalizer needs float64
    except Exception as error:  # each backend fails with a type of its own
        return str(error).strip().partition("\n")[0].rstrip(".") + "."
    return None if total == 8**3 else "A test kernel gave a wrong result."
