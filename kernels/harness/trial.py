"""Run one implementation on one problem, and check all that it did."""

import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...records import Status
from ..reference.compare import share_of_zeros, wrong_elements
from ..spec.dtypes import Array, convert, is_integer
from ..spec.expected import Expected
from ..spec.problem import Problem, checked_tensors
from ..spec.tensors import PERIOD, Role, repeat
from .workspace import GUARD_BYTE, Tensors

Prepare = Callable[[Problem, Tensors], Callable[[], object]]

SHOWN_ELEMENTS = 10
# Any value may be the right answer, NaN too, so a check runs once with each of two.
FLOAT_POISONS = (0xFF, 0x5A)  # NaN in every float type, then a number
INTEGER_POISONS = (0xA5, 0x5A)


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str = ""
    detail: str = ""
    errors: int = 0
    total: int = 0
    corrupted: bool = False  # it wrote outside its tensors, so this process cannot be trusted again


PASSED = Verdict(Status.PASSED)


class Trial:
    """An implementation, prepared on one problem. Raises `Invalid` or `Unsupported` if it cannot be."""

    def __init__(self, problem: Problem, prepare: Prepare, threads: int = 1) -> None:
        self.problem = problem
        self._inputs: dict[str, Array] = {}
        self._filling_seconds = 0.0
        self.tensors = Tensors(checked_tensors(problem), threads, lambda name: self._draw(name, 0))
        start = time.perf_counter()
        self.run = prepare(problem, self.tensors)
        self.setup_seconds = time.perf_counter() - start - self._filling_seconds
        if not callable(self.run):
            raise TypeError(f"prepare must return the function to time, not {self.run!r}")
        specs = self.tensors.specs
        self._outputs = [name for name, spec in specs.items() if spec.role in (Role.OUTPUT, Role.UPDATED)]
        if not self._outputs:  # there would be nothing to get wrong
            raise ValueError(f"no tensor of driver {problem.driver} has the role OUTPUT or UPDATED")
        self._overwritten = {specs[name].over or name for name in self._outputs}

    def _draw(self, name: str, seed: int, density: float = 1.0) -> Array:
        start, spec = time.perf_counter(), self.tensors.specs[name]
        rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        data = convert(self.problem.fill(name, spec, rng), spec.dtype).reshape(spec.dims)
        if density < 1:
            data = np.where(repeat(rng.random(PERIOD) < density, spec.dims), data, data.dtype.type(0))
        self._inputs[name] = data
        self._filling_seconds += time.perf_counter() - start
        return data

    def fill(self, seed: int, *, dense: bool) -> None:
        """Give the inputs new data. Parameters keep theirs."""
        for name, spec in self.tensors.specs.items():
            self.tensors[name]  # allocates what the implementation never asked for
            if spec.role in (Role.INPUT, Role.UPDATED) and not spec.over:
                self._store(name, self._draw(name, seed, 1.0 if dense else self.problem.nonzero_share(name)))

    def _store(self, name: str, data: Array) -> None:
        self.tensors.layout(name).write(self.tensors[name], data)

    def _poison(self, name: str, attempt: int) -> int:
        return (INTEGER_POISONS if is_integer(self.tensors.specs[name].dtype) else FLOAT_POISONS)[attempt]

    def run_afresh(self, attempt: int = 0) -> None:
        """Restore what a call overwrites, poison the outputs, and call once."""
        for name in self._overwritten:
            if name in self._inputs:
                self._store(name, self._inputs[name])
            else:
                _bytes(self.tensors[name])[...] = self._poison(name, attempt)
        self.run()

    def digest(self) -> int:
        """A checksum of the outputs with their padding."""
        checksum = 0
        for name in self._outputs:
            checksum = zlib.crc32(self.tensors.memory(name).data, checksum)
        return checksum

    def check(self, trusted_digest: int | None = None) -> Verdict:
        """Run on the data last filled, and judge. Outputs with a trusted digest need no reference."""
        self.run_afresh()
        if damage := self._damage():
            return damage
        digest = self.digest()
        if digest == trusted_digest:
            return PASSED
        specs = self.tensors.specs
        in_place = {name: self._inputs[specs[name].over] for name in self._outputs if specs[name].over}
        with np.errstate(all="ignore"):
            expected = self.problem.reference(self._inputs | in_place)
        verdict = self._judge(expected, 0)
        if verdict.status is Status.FAILED:
            return verdict
        self.run_afresh(1)
        return self._damage() or (verdict if self.digest() == digest else self._judge(expected, 1))

    def _damage(self) -> Verdict | None:
        """Any write to memory that is not an output's."""
        for name, block in self.tensors.blocks.items():
            for guard, side in ((block.after, "past the end"), (block.before, "before the start")):
                if hit := np.count_nonzero(guard != GUARD_BYTE):
                    detail = f"{hit} guard bytes changed"
                    return Verdict(Status.FAILED, f"wrote {side} of {name}", detail, corrupted=True)
        for name, data in self._inputs.items():
            if name not in self._overwritten and not _same_bits(self.tensors.logical(name), data):
                return Verdict(Status.FAILED, f"changed its input {name}")
        for name in self._outputs:
            if self.tensors.layout(name).has_gaps:
                touched = np.count_nonzero(self.tensors.memory(name) != GUARD_BYTE)
                if touched != np.count_nonzero(_bytes(self.tensors[name]) != GUARD_BYTE):
                    return Verdict(Status.FAILED, f"wrote between the strided elements of {name}")
        return None

    def _judge(self, expected: dict[str, Expected], attempt: int) -> Verdict:
        if missing := [name for name in self._outputs if name not in expected]:
            raise ValueError(f"the reference of driver {self.problem.driver} gives no {missing[0]}")
        verdicts = [self._judge_output(name, expected[name], attempt) for name in self._outputs]
        failed = (verdict for verdict in verdicts if verdict.status is Status.FAILED)
        return next(failed, next((verdict for verdict in verdicts if verdict != PASSED), PASSED))

    def _judge_output(self, name: str, expected: Expected, attempt: int) -> Verdict:
        layout = self.tensors.layout(name)
        padded = layout.read_padded(self.tensors[name])
        got = padded[tuple(map(slice, layout.dims))]
        if (axis := self.tensors.specs[name].bits_along) is not None:  # each bit is judged on its own
            padded = got = np.unpackbits(got, axis, bitorder="little")
        wrong = wrong_elements(got, expected, self.tensors.specs[name].dtype)
        if len(wrong[0]):
            return self._describe(name, got, expected, wrong, attempt)
        if padded.size != got.size and (dirty := np.count_nonzero(padded != 0) - np.count_nonzero(got != 0)):
            return Verdict(Status.FAILED, f"{dirty} padding elements of {name} are not zero", "", int(dirty))
        if (zeros := share_of_zeros(got)) > expected.max_zeros:
            return Verdict(Status.MISTRUSTED, f"{zeros:.0%} of {name} is zero")
        return PASSED

    def _describe(
        self, name: str, got: Array, expected: Expected, wrong: tuple[Array, ...], attempt: int
    ) -> Verdict:
        count, dtype = len(wrong[0]), self.tensors.specs[name].dtype
        unwritten = (_bytes(got[wrong]) == self._poison(name, attempt)).all()
        lines = []
        for index in zip(*(indices[:SHOWN_ELEMENTS] for indices in wrong), strict=True):
            wide = float(np.broadcast_to(expected.values, got.shape)[index])
            wanted, found = float(convert(wide, dtype, expected.rounding)), float(got[index])
            gap = abs(wanted - found)
            lines.append(
                f"[{np.ravel_multi_index(index, got.shape)}][{name.upper()}][{':'.join(map(str, index))}] "
                f"exp_f32:{wide:.9g} exp:{wanted:.10g} got:{found:.10g} "
                f"diff:{gap:g} rdiff:{gap / (abs(wanted) or 1):g}"
            )
        reason = (
            f"{count} of {got.size} elements of {name} {'were never written' if unwritten else 'are wrong'}"
        )
        return Verdict(Status.FAILED, reason, "\n".join(lines), count, got.size)


def _bytes(array: Array) -> Array:
    """The bytes of each element, along a new last axis. Works for any strides."""
    return array[..., np.newaxis].view(np.uint8)


def _same_bits(first: Array, second: Array) -> bool:
    bits = f"u{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))


def check(problem: Problem, prepare: Prepare, threads: int = 1) -> Verdict:
    """Check an implementation in this process."""
    trial = Trial(problem, prepare, threads)
    trial.fill(0, dense=False)
    return trial.check()
