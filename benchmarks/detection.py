"""Average a step-detection scorer over five seeds. asv must be installed beside opsweep to be compared.

python benchmarks/detection.py PATH/score.py [FIRST_SEED]
"""

import re
import statistics
import subprocess
import sys
from collections import defaultdict

from common import report

first = int(sys.argv[2]) if sys.argv[2:] else 1
scores = defaultdict(list)
for seed in range(first, first + 5):
    output = subprocess.check_output([sys.executable, sys.argv[1], "--seed", str(seed)], text=True)
    for name, *figures in re.findall(r"(.+?) +F1 (\S+) +false alarms (\S+) +(\S+) ms", output):
        scores[" ".join(name.split())].append(list(map(float, figures)))
for name, rows in scores.items():
    f1, alarms, ms = map(statistics.fmean, zip(*rows, strict=True))
    report(name, f"F1 {f1:.3f}, {alarms:.3f} false alarms, {ms:.2f} ms a series")
