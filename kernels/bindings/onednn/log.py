"""Read a log's executions, in any of the formats that oneDNN and MKL-DNN have had."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from opsweep.errors import InputError, quoted

# A record need not begin its line: a progress bar or a job's prefix may come first.
EXECUTION = re.compile(r"(onednn|dnnl|mkldnn)_verbose,(?:v[0-9]+,)?(?:[0-9.,]+,)?(?:(\w+),)?exec,(.*)")
TIME = re.compile(r"[0-9]{1,12}(\.[0-9]*)?(e[-+]?[0-9]{1,2})?")
# oneDNN prints its numbers in the program's locale, so a comma may be a decimal mark.
COMMA_IN_TIME = re.compile(r"(.*,[a-z]*[0-9][\w:. *-]*,[0-9]{1,12}),([0-9]+(?:e[-+]?[0-9]{1,2})?)")
COMMA_IN_VALUE = re.compile(r"(:-?[0-9]+),(?=[0-9])")
COLUMNS = ("engine", "kind", "kernel", "prop", "tensors", "attributes", "auxiliary", "descriptor")
# The columns that each library's lines may lack. MKL-DNN gained them one at a time.
LACKING: dict[str, list[tuple[str, ...]]] = {
    "onednn": [()],
    "dnnl": [()],
    "mkldnn": [(), ("attributes",), ("attributes", "engine"), ("attributes", "engine", "kernel")],
}
TYPE = r"(?P<dtype>undef|bin|[a-z]{1,2}[0-9]+(?:_e[0-9]m[0-9])?)"
# As `src:f32:a:blocked:aBcd16b::f0`, or before that `src_f32::blocked:aBcd16b:f0`.
MEMORY = re.compile(
    rf"(?P<name>[a-z_]+?)[:_]{TYPE}:(?P<properties>\w*):\w+:(?P<tag>[^:]*):"
    r"(?:(?P<strides>[0-9x]*):)?(?P<extra>.*)"
)
# Before version 1: `in:f32_nchw` in a reorder, and elsewhere `fsrc:nchw`.
OLDEST_MEMORY = re.compile(rf"f?(?P<name>[a-z]+):(?:{TYPE}_)?(?P<tag>\w+)")
Call = tuple[int, tuple[str, str, str], float]  # its line number, the fields of its `Record`, and its time
OLDER_NAMES = {"in": ("src",), "out": ("dst",), "data": ("src", "dst")}


@dataclass(frozen=True)
class Tally:
    count: int
    ms: float
    line: int  # the number of the first line that it counts

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.count + other.count, self.ms + other.ms, min(self.line, other.line))


@dataclass(frozen=True)
class Record:
    """A line of the log, without its time."""

    library: str
    component: str
    text: str


@dataclass(frozen=True)
class Memory:
    dtype: str
    tag: str  # "" for a layout that only oneDNN knows
    is_chosen: bool = False  # by oneDNN, as the program asked for `any`
    strides: str = ""  # only where there are gaps
    extra: str = ""  # flags, and the masks of a bias or of compensation


@dataclass(frozen=True)
class Execution:
    kind: str
    prop: str
    tensors: Mapping[str, Memory]
    attributes: str
    auxiliary: Mapping[str, str]
    descriptor: str


def _calls(lines: Iterable[str]) -> Iterator[Call]:
    for number, line in enumerate(lines, 1):
        if "_verbose," not in line or not (match := EXECUTION.search(line)):
            continue
        text, _, time = match[3].strip().rpartition(",")
        if text.rpartition(",")[2].isdigit() and (split := COMMA_IN_TIME.fullmatch(f"{text},{time}")):
            text, _, time = f"{split[1]}.{split[2]}".rpartition(",")
        if not TIME.fullmatch(time):
            text, time = "", "0"
        yield number, (match[1], match[2] or "primitive", text), float(time)


def _stages(text: str) -> list[re.Pattern[str]]:
    """How the lines of the two convolutions that make up a fused one end."""
    shape = text.rpartition(",")[2]
    sizes = dict(re.findall("([a-z]+)([0-9]+)", shape))
    fused = re.search("dw[:_]k([0-9]+)s([0-9]+)", text)
    if not fused or not sizes.keys() >= {"mb", "oc", "oh"}:
        return []
    mb, channels, height = sizes["mb"], sizes["oc"], sizes["oh"]
    second = f"(g{channels}mb{mb}_|mb{mb}_g{channels})ic{channels}oc{channels}_ih{height}oh[0-9]+"
    second += f"kh{fused[1]}sh{fused[2]}[^,]*"
    return [re.compile(f"convolution,.*,{ending}$") for ending in (re.escape(shape), second)]


def _fused_once(
    calls: Iterable[Call],
) -> Iterator[Call]:
    """Leave out the two stages of a convolution with a `dw` post-op, where they follow its own line."""
    stages: list[re.Pattern[str]] = []
    held = []  # a first stage, until the second shows that it is one
    for call in calls:
        text = call[1][2]
        is_fused = "dw:k" in text or "dw_k" in text
        if stages and not is_fused and stages[0].search(text):
            stages = stages[1:]
            held = [call] if stages else []
            continue
        if "reorder," not in text:
            yield from held
            stages, held = _stages(text) if is_fused else [], []
        yield call
    yield from held


def tally(lines: Iterable[str]) -> dict[Record, Tally]:
    """Merge repeats as the lines go by, so that memory grows with the problems and not with the log."""
    totals: dict[tuple[str, ...], list[float]] = {}
    for number, key, ms in _fused_once(_calls(lines)):
        found = totals.setdefault(key, [0, 0.0, number])
        found[0] += 1
        found[1] += ms
    return {Record(*key): Tally(int(count), ms, int(first)) for key, (count, ms, first) in totals.items()}


def execution(record: Record) -> Execution:
    *before, descriptor = record.text.rsplit(",", 1)
    fields = [*COMMA_IN_VALUE.sub(r"\1.", "".join(before)).split(","), descriptor]
    layouts = ([name for name in COLUMNS if name not in lacking] for lacking in LACKING[record.library])
    if not (names := next((names for names in layouts if len(names) == len(fields)), None)):
        raise InputError("the line is cut short, or mixed with other output")
    columns = dict(zip(names, fields, strict=True))
    if not (engine := columns.get("engine", "cpu")).startswith("cpu") or "gpu" in engine:
        raise InputError(f"{columns['kind']} ran on {quoted(engine)}, and opsweep runs on CPUs")
    return Execution(
        columns["kind"].removesuffix("_v2"),
        columns["prop"],
        _tensors(columns["tensors"], columns.get("kernel", "")),
        columns.get("attributes", ""),
        dict(item.partition(":")[::2] for item in columns["auxiliary"].split()),
        columns["descriptor"].strip(),
    )


def _tensors(text: str, kernel: str) -> dict[str, Memory]:
    """By name. A repeated name is numbered: src, src1, src2."""
    tensors: dict[str, Memory] = {}
    for word in text.split():
        written, memory = _memory(word, kernel)
        if "undef" in (memory.dtype, memory.tag):
            continue
        for name in OLDER_NAMES.get(written, (written,)):
            tensors[_numbered(name, tensors)] = memory
    if "src_fused" in tensors:  # a convolution's own dst, which its dw post-op reads
        tensors |= {"dst": tensors["src_fused"], "dst_fused": tensors.get("dst", tensors["src_fused"])}
    return tensors


def _numbered(name: str, taken: Mapping[str, Memory]) -> str:
    return next(spelt for index in range(len(taken) + 1) if (spelt := name + str(index or "")) not in taken)


def _memory(word: str, kernel: str) -> tuple[str, Memory]:
    if match := MEMORY.fullmatch(word):
        chosen = "a" in match["properties"]
        return match["name"], Memory(
            match["dtype"], match["tag"], chosen, match["strides"] or "", match["extra"]
        )
    if not (match := OLDEST_MEMORY.fullmatch(word)):
        raise InputError(f"{quoted(word)} does not describe a tensor")
    if not match["dtype"] and re.search("int8|[sux]8|s16|s32|bf16", kernel):
        raise InputError(f"{kernel} is not f32, and this version of MKL-DNN logs no types")
    is_private = re.fullmatch("blocked|wino_fmt|rnn_packed|.*_s8s8", match["tag"])
    return match["name"], Memory(match["dtype"] or "f32", "" if is_private else match["tag"])
