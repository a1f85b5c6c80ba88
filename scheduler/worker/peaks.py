"""Measure the peaks of some cores, and print them as JSON: `python -P peaks.py 0,1`.

The loops are frozen, so that figures of different nights and hosts compare. They share nothing with any
kernel under test: this script imports neither opsweep nor numba.
"""

import ctypes
import json
import mmap
import os
import statistics
import sys
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import llvmlite.binding as llvm

ACCUMULATORS = 12  # enough to cover the latency of every port, in 16 registers
ITERATIONS = 500_000  # a millisecond or so: long beside a call, and seldom interrupted
ARITHMETIC_REPEATS, COPY_REPEATS = 11, 5
COPY_BYTES_PER_THREAD, MIN_COPY_BYTES = 16 << 20, 96 << 20  # it must not fit in L3
CACHE_LINE = 64

COPY_LINE = """
  %from = getelementptr <16 x float>, ptr %source, i64 %i
  %to = getelementptr <16 x float>, ptr %target, i64 %i
  %line = load <16 x float>, ptr %from, align 64
  store <16 x float> %line, ptr %to, align 64, !nontemporal !{i32 1}
"""


class MultiplyAdd(NamedTuple):
    """LLVM IR that makes `%new#` from the accumulator `%sum#` and the operand `%x#`, each a `vector`."""

    vector: str
    code: str
    products: int  # in all its lanes


def _dot(intrinsic: str, vector: str, operand: str, products: int) -> MultiplyAdd:
    code = f"""%y# = bitcast {vector} %x# to {operand}
        %new# = call {vector} @llvm.{intrinsic}({vector} %sum#, {operand} %y#, {operand} %y#)"""
    return MultiplyAdd(vector, code, products)


def _multiply_adds(features: Collection[str]) -> list[MultiplyAdd]:
    """The processor's quickest for f32, bf16 and int8. A type without instructions of its own is widened."""
    lanes = 16 if "avx512bw" in features else 8 if "avx2" in features else 4
    floats, integers, words = f"<{lanes} x float>", f"<{lanes} x i32>", f"<{2 * lanes} x i16>"
    fma = f"%new# = call {floats} @llvm.fmuladd.v{lanes}f32({floats} %x#, {floats} %x#, {floats} %sum#)"
    f32 = bf16 = MultiplyAdd(floats, fma, lanes)
    if "avx512bf16" in features:
        bf16 = _dot("x86.avx512bf16.dpbf16ps.512", floats, "<32 x bfloat>", 32)
    if "avx512vnni" in features or (lanes == 8 and "avxvnni" in features):
        int8 = _dot(f"x86.avx512.vpdpbusd.{32 * lanes}", integers, f"<{4 * lanes} x i8>", 4 * lanes)
    elif "dotprod" in features:
        int8 = _dot("aarch64.neon.sdot.v4i32.v16i8", integers, "<16 x i8>", 16)
    elif lanes > 4:
        name = "avx512.pmaddw.d.512" if lanes == 16 else "avx2.pmadd.wd"
        code = f"""%y# = bitcast {integers} %x# to {words}
            %product# = call {integers} @llvm.x86.{name}({words} %y#, {words} %y#)
            %new# = add {integers} %sum#, %product#"""
        int8 = MultiplyAdd(integers, code, 2 * lanes)
    else:
        code = f"%product# = mul {integers} %x#, %x#\n%new# = add {integers} %sum#, %product#"
        int8 = MultiplyAdd(integers, code, lanes)
    return [f32, bf16, int8]


def _loop(name: str, body: str, phis: str = "", end: str = "") -> str:
    return f"""define void @{name}(ptr %source, ptr %target, i64 %count) {{
        entry:
          br label %loop
        loop:
          %i = phi i64 [0, %entry], [%next, %loop]
          {phis}
          {body}
          %next = add i64 %i, 1
          %more = icmp ult i64 %next, %count
          br i1 %more, label %loop, label %done
        done:
          {end}
          fence seq_cst
          ret void
        }}"""


def _arithmetic_loop(name: str, operation: MultiplyAdd) -> str:
    def for_each_accumulator(code: str) -> str:
        return "\n".join(code.replace("#", str(number)) for number in range(ACCUMULATORS))

    vector = operation.vector
    # The empty assembly hides that the operand stays zero, so no product is shared or moved out of the loop.
    register = "w" if llvm.get_process_triple().startswith("aarch64") else "v"
    body = "\n".join(
        f'%x{n} = call {vector} asm sideeffect "", "={register},0"({vector} %x{n - 1 if n else ""})\n'
        + operation.code.replace("#", str(n))
        for n in range(ACCUMULATORS)
    )
    phi = f"phi {vector} [zeroinitializer, %entry],"
    return _loop(
        name,
        body,
        f"%x = {phi} [%x{ACCUMULATORS - 1}, %loop]\n" + for_each_accumulator(f"%sum# = {phi} [%new#, %loop]"),
        for_each_accumulator(f"store volatile {vector} %new#, ptr %target"),
    )


def _rates(cores: Sequence[int], calls: Sequence[Callable[[], None]], work: int, repeats: int) -> list[float]:
    """In billions a second, summed over a thread on each core. A first call only touches the memory."""
    together = threading.Barrier(len(cores))

    def seconds(core: int, call: Callable[[], None]) -> list[float]:
        os.sched_setaffinity(0, {core})
        times = []
        for _ in range(1 + repeats):
            together.wait()
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        return times[1:]

    with ThreadPoolExecutor(len(cores)) as threads:
        by_repeat = zip(*threads.map(seconds, cores, calls), strict=True)
        return [sum(work / one / 1e9 for one in times) for times in by_repeat]


def measure_peaks(cores: Sequence[int]) -> list[float]:
    """The fields of `Peaks`. Each figure is the median of several short repeats."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.initialize_native_asmparser()
    # A machine that is held to an older instruction set has the peaks of that set.
    features = os.environ.get("NUMBA_CPU_FEATURES") or llvm.get_host_cpu_features().flatten()
    operations = _multiply_adds([name[1:] for name in features.split(",") if name.startswith("+")])
    loops = [_arithmetic_loop(f"loop{number}", one) for number, one in enumerate(operations)]
    module = llvm.parse_assembly("\n".join([*loops, _loop("copy", COPY_LINE)]))
    machine = llvm.Target.from_default_triple().create_target_machine(features=features, opt=2, jit=True)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()

    nbytes = max(MIN_COPY_BYTES // len(cores), COPY_BYTES_PER_THREAD) // mmap.PAGESIZE * mmap.PAGESIZE
    memory = mmap.mmap(-1, 2 * nbytes * len(cores), mmap.MAP_PRIVATE)
    with suppress(OSError):  # Linux may be built without huge pages
        memory.madvise(mmap.MADV_HUGEPAGE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    halves = [(start, start + nbytes) for start in range(base, base + len(memory), 2 * nbytes)]

    def rates(name: str, count: int, work: int, repeats: int, order: int = 1) -> list[float]:
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
        function = signature(engine.get_function_address(name))
        return _rates(cores, [partial(function, *pair[::order], count) for pair in halves], work, repeats)

    f32, bf16, int8 = (
        rates(f"loop{number}", ITERATIONS, 2 * one.products * ACCUMULATORS * ITERATIONS, ARITHMETIC_REPEATS)
        for number, one in enumerate(operations)
    )
    # The first copy runs the other way, since untouched memory reads as one shared page of zeros.
    rates("copy", nbytes // CACHE_LINE, 0, 0, order=-1)
    copy = rates("copy", nbytes // CACHE_LINE, 2 * nbytes, COPY_REPEATS)
    low, middle, high = statistics.quantiles(f32)
    return [*map(statistics.median, (f32, bf16, int8, copy)), (high - low) / middle]


if __name__ == "__main__":
    print(json.dumps(measure_peaks([int(core) for core in sys.argv[1].split(",")])))
