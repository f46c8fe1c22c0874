"""The toy task's pace and diary as a script, which starts in a moment since it needs no torch."""

import argparse
import os
import time
from pathlib import Path

parser = argparse.ArgumentParser()
for name, kind in {"seed": int, "epochs": int, "pause": float, "diary": Path}.items():
    parser.add_argument(f"--{name}", type=kind)
given = parser.parse_args()
places = [os.environ.get(name) or "-" for name in ("SLURM_JOB_ID", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")]

for epoch in range(given.epochs):
    for step in range(4):
        time.sleep(given.pause)
        with given.diary.open("a") as diary:
            print(time.time(), given.seed, epoch, step, *places, file=diary)
    print(f"loss={given.seed / (epoch + 1)}")
