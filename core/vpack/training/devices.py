"""The processor to train on, and its precision."""

import torch

from vpack.errors import InputError


def torch_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        cause = (
            "finds no NVIDIA GPU; check `nvidia-smi`" if torch.version.cuda else "has no CUDA; install a build with it"
        )
        raise InputError(f"--device is cuda, but torch {torch.__version__} {cause}, or use --device cpu")
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device is mps, but torch finds no Apple GPU; use a Mac with Apple silicon, or --device cpu")
    return torch.device(name)


def mixed_precision(device: torch.device) -> torch.autocast:
    """Multiply matrices in BF16 where the hardware does. Emulated, it is slower than FP32."""
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.autocast("cpu", torch.bfloat16, device.type == "cpu" and torch.cpu._is_avx512_bf16_supported())
