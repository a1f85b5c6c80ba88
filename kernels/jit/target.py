"""The processor that kernels are compiled for. `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` override it."""

import os

import llvmlite.binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

TRIPLE: str = llvm.get_process_triple()
CPU: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
FEATURES: str = os.environ.get(
    "NUMBA_CPU_FEATURES", "" if CPU == "generic" else llvm.get_host_cpu_features().flatten()
)
_ENABLED = {feature[1:]: feature[0] == "+" for feature in FEATURES.split(",") if feature}


def has(feature: str) -> bool:
    """Whether the target has a feature, by its LLVM name."""
    return _ENABLED.get(feature, False)


X86 = TRIPLE.startswith("x86_64")
AVX512 = has("avx512f") and has("avx512bw") and has("avx512vl")
AVX2 = has("avx2")
ISA = "avx512" if AVX512 else "avx2" if AVX2 else "sse" if X86 else "neon"

LANES = 16 if AVX512 else 8 if AVX2 else 4  # 32-bit elements in a register
REGISTERS = 16 if X86 and not AVX512 else 32
CACHE_LINE = 64


def machine() -> llvm.TargetMachine:
    return llvm.Target.from_triple(TRIPLE).create_target_machine(
        cpu=CPU, features=FEATURES, opt=3, reloc="static" if X86 else "default", jit=True
    )
