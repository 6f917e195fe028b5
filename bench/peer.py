"""What the peers' scripts share, and how they talk to side_by_side.py."""

import argparse
import json
import os
import sys


def peer_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workload", help="a name, or inputs,width,hidden,depth,classes,batch,block")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--precision", default="bf16", choices=["f32", "bf16"])
    parser.add_argument("--dropout", type=float, default=0)
    parser.add_argument("--clip", type=float, default=0)
    return parser


def wait_for_turn() -> None:
    """Peers may compile at the same time, but only one may be timed at a time."""
    if "TAKE_TURNS" in os.environ:
        print("ready", flush=True)
        sys.stdin.readline()


def report(seconds: float, peak_mb: float | None = None) -> None:
    print(json.dumps({"step_us": seconds * 1e6, "peak_mb": peak_mb}), flush=True)
