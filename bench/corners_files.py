"""For corners.py: the files that it times on, and what a user of pandas, Pillow and PyTorch would do with them.

As a program, it is the peer of train_mlp's commands: corners_files.py MODEL TABLE DEVICE [report]
"""

import json
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch_model import Mlp, Shape


@cache
def table(folder: Path, rows: int, cols: int, kind: str) -> Path:
    """Its first 1009 rows repeat, as writing numbers takes pandas far longer than reading them."""
    draw = np.random.default_rng(0)
    frame = pd.DataFrame(draw.normal(size=(min(rows, 1009), cols))).add_prefix("x")
    if kind != "17-digit":
        frame = frame.round(4)
    for name in frame.columns[::3] if kind == "mixed" else []:
        frame[name] = draw.choice(["red", "green", "sky blue", "black, matt", ""], len(frame))
    frame["label"] = draw.choice(["cat", "dog", "eel"], len(frame))
    header, *lines = frame.to_csv(index=False).splitlines(keepends=True)
    path = folder / f"{rows}x{cols}{kind}.csv"
    path.write_text(header + "".join(lines[row % len(lines)] for row in range(rows)))
    return path


@cache
def pictures(folder: Path, count: int, side: int, suffix: str) -> Path:
    """Smooth, as photographs are. The first seven repeat."""
    root = folder / f"{side}{suffix}"
    originals = [folder / f"{side}-{i}.{suffix}" for i in range(7)]
    for seed, path in enumerate(originals):
        coarse = np.random.default_rng(seed).integers(0, 256, (side // 9, side // 9, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize((side, side)).save(path)
    for i in range(count):
        (root / str(i % 3)).mkdir(parents=True, exist_ok=True)
        os.link(originals[i % len(originals)], root / str(i % 3) / f"{i}.{suffix}")
    return root


@cache
def model(folder: Path, width: int) -> Path:
    path = folder / f"{width}.safetensors"
    save_file(Mlp(Shape(301, width, width, 3, 10, 1, "geglu")).state_dict(), path)
    return path


# Each of these returns the work to time.


def read_table(path: Path, _device: str) -> Callable:
    def work() -> np.ndarray:
        features = pd.get_dummies(pd.read_csv(path).drop(columns="label")).to_numpy(np.float32)
        return (features - features.mean(0)) / features.std(0)

    return work


def read_pictures(root: Path, _device: str) -> Callable:
    def read(path: Path) -> np.ndarray:
        picture = Image.open(path).convert("RGB")
        return np.asarray(picture if picture.width <= 64 else picture.resize((32, 32), Image.Resampling.BILINEAR))

    return lambda: np.stack([read(path) for path in root.glob("*/*")])


def open_model(path: Path, device: str) -> Callable:
    weights = {name: saved.to(device, copy=True) for name, saved in load_file(path).items()}
    return lambda: [weights[name].copy_(saved) for name, saved in load_file(path).items()]


def save(path: Path, device: str) -> Callable:
    weights = load_file(path, device)

    def work() -> None:
        save_file(weights, f"{path}.copy")
        with open(f"{path}.copy") as file:
            os.fsync(file.fileno())  # as Daylight does

    return work


def with_ramps(numbers: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
    """Each number, and how far it is from each of its column's edges to the next."""
    x = numbers[:, :, None]
    return torch.cat([x, ((x - edges[:, :-1]) / edges.diff()).clamp(0, 1)], 2).flatten(1)


@torch.no_grad()
def predict(model_path: str, rows: pd.DataFrame, device: str) -> pd.DataFrame:
    columns = json.loads(safe_open(model_path, "pt").metadata()["encoding"])["columns"]
    edges = torch.tensor([column["edges"] for column in columns], device=device)
    mlp = Mlp(Shape(edges.numel(), 256, 512, 2, 3, 1, "geglu")).to(device)
    mlp.load_state_dict(load_file(model_path))
    batches = torch.tensor(rows.drop(columns="label").to_numpy(np.float32), device=device).split(
        1024 if device == "cpu" else 2**14
    )
    chances = torch.cat([mlp(mlp.standardize(with_ramps(batch, edges))).softmax(1) for batch in batches])
    answers = pd.DataFrame(chances.cpu().numpy(), index=rows.index, columns=["cat", "dog", "eel"])
    return answers.assign(prediction=answers.idxmax(axis=1))


def main(model_path: str, table_path: str, device: str, report: str = "") -> None:
    rows = pd.read_csv(table_path)
    rows = rows.sample(frac=0.2) if report else rows
    answers = predict(model_path, rows, device)
    answers.to_csv(sys.stdout)
    if report:
        print(
            pd.crosstab(rows.label, answers.prediction).to_html(), rows[rows.label != answers.prediction][:20].to_html()
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
