"""Checks that train_mlp moves a model's weights as PyTorch does.

For each kind of block, both sides take 20 AdamW steps from the same weights, on the same batches of the bundled sample.
The error is the norm of the difference between them over the norm of the movement. The saved model is then loaded into
PyTorch, where it must get the accuracy that train_mlp reported.

    python3 bench/follow_torch.py --device cuda --precision f64
"""

import argparse
import gzip
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch_model import GATES, PLAIN, Mlp, Shape

ROOT = Path(__file__).resolve().parent.parent
STEPS, BATCH, LR, DECAY = 20, 256, 1e-3, 0.01
LIMITS = {"f64": 1e-8, "f32": 1e-3}


def read_idx(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def payload(kind: str, header: int) -> Tensor:
        data = gzip.decompress(next(folder.glob(f"{part}-{kind}*.gz")).read_bytes())
        return torch.frombuffer(bytearray(data[header:]), dtype=torch.uint8)

    labels = payload("labels", 8).long()
    return payload("images", 16).reshape(len(labels), -1), labels


def learning_rate(step: int) -> float:
    warm = math.ceil(STEPS / 20)
    if step < warm:
        return LR * (step + 1) / warm
    return LR * (1 + math.cos(math.pi * (step - warm) / (STEPS - warm))) / 2


def train(model: Mlp, images: Tensor, labels: Tensor) -> None:
    matrices = [p for p in model.parameters() if p.dim() == 2]
    others = [p for p in model.parameters() if p.dim() != 2]
    optimizer = torch.optim.AdamW([{"params": matrices, "weight_decay": DECAY}, {"params": others, "weight_decay": 0}])
    for step in range(STEPS):
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(step)
        rows = slice(step * BATCH, (step + 1) * BATCH)
        optimizer.zero_grad()
        F.cross_entropy(model(model.standardize(images[rows])), labels[rows]).backward()
        optimizer.step()


def flat(model: Mlp) -> Tensor:
    return torch.cat([p.detach().flatten() for p in model.parameters()]).double()


def follow(block: str, args: argparse.Namespace, scratch: Path) -> bool:
    sample = ROOT / "data/sample"
    images, labels = read_idx(sample, "train")
    shape = Shape(images.shape[1], args.width, args.hidden, 2, 10, BATCH, block)
    torch.manual_seed(0)
    model = Mlp(shape).double() if args.precision == "f64" else Mlp(shape)
    model.input_mean.fill_(images.double().mean())
    model.input_std.fill_(images.double().std(correction=0))
    start, init, out = flat(model), scratch / f"{block}.safetensors", scratch / block
    save_file(model.state_dict(), init)

    options = {
        "data": sample,
        "init": init,
        "out": out,
        "block": block,
        "steps": STEPS,
        "batch": BATCH,
        "device": args.device,
        "precision": args.precision,
        "kernels": args.kernels,
    }
    command = [args.program, "--no-shuffle", "--json", *(f"--{name}={value}" for name, value in options.items())]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(run.stderr)
    train(model, images, labels)

    ours = Mlp(shape).to(model.embed.weight.dtype)
    ours.load_state_dict(load_file(out / "model.safetensors"), strict=True)
    error = ((flat(ours) - flat(model)).norm() / (flat(model) - start).norm()).item()

    images, labels = read_idx(sample, "t10k")
    right = (ours(ours.standardize(images)).argmax(1) == labels).sum().item()
    reported = round(json.loads(run.stdout)["test_accuracy"] * len(labels))
    passed = error < LIMITS[args.precision] and right == reported
    print(
        f"{block:<9} error {error:.1e}   right of {len(labels)}: {reported} here, {right} in PyTorch   "
        f"{'ok' if passed else 'FAILED'}",
        flush=True,
    )
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "simulated"])
    parser.add_argument("--precision", default="f64", choices=LIMITS)
    parser.add_argument("--kernels", default="best")
    parser.add_argument("--blocks", default=",".join([*GATES, *PLAIN]))
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--hidden", type=int, default=512)
    parser.add_argument("--program", default=str(ROOT / "train_mlp"))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = [follow(block, args, Path(scratch)) for block in args.blocks.split(",")]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
