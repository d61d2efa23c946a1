"""Accuracy of each backbone with default settings, on simulated and real recordings."""

from dataclasses import replace

import neurosym_har as nh
from benchmarks.harness import SHARED_DATA
from neurosym_har.simulation import simulate

BACKBONES = ["motion", "maskfi"]
SPLITS = {"chairs": "session=D2", "wiar": "repetition=16,17,18,19,20", "rooms": "repetition=10,11,12"}


def main():
    csi_recordings = [
        replace(clip, sources={"csi": clip.sources["csi"]}) for clip in simulate(8, 6, repetitions=2)
    ]
    print("\nSix simulated people, tested on two others")
    print(nh.compare(csi_recordings, "deepprobhar", BACKBONES, splits=["subject=p7,p8"], controls=False))
    for name, split in SPLITS.items() if SHARED_DATA.is_dir() else ():
        print(f"\n{name}, tested on {split}")
        print(nh.compare(SHARED_DATA / name, name, BACKBONES, splits=[split], controls=False))


if __name__ == "__main__":
    main()
