"""Fuzz the parsers, guided by coverage. It needs `pip install atheris`.

    python tests/support/fuzz.py PARSER FOLDER -max_total_time=30

PARSER is a name in `parsers.PARSERS`, and further arguments go to libFuzzer. FOLDER keeps the corpus for the
next run, and one file for each place in which a parser went wrong. Add such inputs to `test_parsers.FINDS`.
"""

import os
import random
import shutil
import sys
import traceback
import warnings
from pathlib import Path

import atheris

# Only our own code is instrumented, and each module as it is first imported.
with atheris.instrument_imports(include=["opsweep"], enable_loader_override=False):
    from opsweep.errors import InputError
    from support.parsers import PARSERS, REGISTRY, edited

    DRIVERS = [REGISTRY.driver(name) for name in REGISTRY.driver_names]


def main(name, folder, *arguments):
    (check, samples), folder = PARSERS[name], Path(folder).absolute()
    corpus, finds, scratch = (folder / part / name for part in ("corpus", "finds", "scratch"))
    shutil.rmtree(scratch, ignore_errors=True)
    for part in (corpus, finds, scratch):
        part.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(samples):
        (corpus / f"sample-{number}").write_text(sample)
    os.chdir(scratch)
    warnings.simplefilter("error")

    def mutate(data, limit, seed):
        """Mostly edit whole words: changing a byte tends to misspell one, which is refused at once."""
        rng = random.Random(seed)
        if rng.random() < 0.2:
            return atheris.Mutate(data, limit)
        text = rng.choice((data.decode(errors="surrogateescape"), rng.choice(samples)))
        return edited(name, text, rng.choice).encode(errors="surrogateescape")[:limit]

    def attempt(data):
        try:
            check(data.decode(errors="surrogateescape"))
        except InputError:
            pass
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            find = finds / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
            if not find.exists() or len(data) < find.stat().st_size:
                find.write_bytes(data)

    flags = ["-timeout=5", "-max_len=8000", f"-artifact_prefix={finds}/", *arguments]
    atheris.Setup([sys.argv[0], str(corpus), *flags], attempt, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
