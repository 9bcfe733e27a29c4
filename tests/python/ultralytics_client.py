"""Has Ultralytics export a seeded YOLO to an engine, and compares its predictions with PyTorch's.

python ultralytics_client.py CASE, in an empty folder, with the shim's `tensorrt` on the path.
"""

import json
import sys
from pathlib import Path

import cv2
import numpy as np
import torch
from ultralytics import YOLO

SIZE = 128
CASES = {
    "fp16": {"quantize": 16},
    "int8": {"quantize": 8, "data": "data.yaml"},
    "nms": {"nms": True},
    "dynamic": {"dynamic": True, "batch": 2},
}


def picture(seed, height=SIZE, width=SIZE):
    coarse = np.random.default_rng(seed).integers(256, size=(height // 8, width // 8, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height))


def tensor_of(pictures):
    return torch.from_numpy(np.stack(pictures)[..., ::-1].copy()).permute(0, 3, 1, 2).contiguous() / 255


def write_dataset(pictures):
    for folder in "images", "labels":
        Path(folder).mkdir()
    for i, each in enumerate(pictures):
        cv2.imwrite(f"images/{i}.png", each)
        Path(f"labels/{i}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    Path("data.yaml").write_text(json.dumps({"path": str(Path.cwd()), "train": "images", "val": "images", "nc": 80}))


def seeded_yolo(name, pictures):
    """A new model's signal dies out, so that all pictures give one answer. This one's statistics fit the pictures."""
    torch.manual_seed(0)
    yolo = YOLO(name)
    for module in yolo.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
            torch.nn.init.constant_(module.weight, 0.5)
            torch.nn.init.constant_(module.bias, 1.5)  # Where SiLU is nearly straight, and so amplifies no rounding
        elif isinstance(module, torch.nn.Conv2d) and module.bias is not None:
            module.weight.data = 3 * (module.weight.data - module.weight.data.mean(1, keepdim=True))
            torch.nn.init.constant_(module.bias, -2)
    with torch.no_grad():
        yolo.model.train()(tensor_of(pictures))
    yolo.model.eval()
    return yolo


def share_found(wanted, found):
    """Of the 20 surest detections, each a box, a score and a class."""
    gaps = (wanted[:20, None] - found[None]).abs()
    return float((gaps <= torch.tensor([2, 2, 2, 2, 0.02, 0])).all(2).any(1).float().mean())


def main(case, name="yolo11n.yaml", device=0):
    pictures = [picture(seed) for seed in range(16)]
    write_dataset(pictures)
    path = seeded_yolo(name, pictures).export(format="engine", imgsz=SIZE, simplify=False, device=device, **CASES[case])

    size = (SIZE + 64, SIZE + 32) if case == "dynamic" else (SIZE, SIZE)
    image = picture(3, *size)
    engine, reference = YOLO(path, task="detect"), seeded_yolo(name, pictures)
    usual = reference.model(tensor_of([picture(seed, *size) for seed in range(4, 8)]))[0].mean(0)
    wanted = reference.model(tensor_of([image]))[0][0]
    found = engine.predict(image, imgsz=size, device=device)[0].boxes.data.cpu()
    detections = reference.predict(image, imgsz=size, device="cpu")[0].boxes.data
    report = {"detections": len(detections), "found": share_found(detections, found)}

    if case != "nms":
        backend = engine.predictor.model
        output = backend(tensor_of([image]).to(backend.device))[0].float().cpu()
        # Errors are measured against what depends on the picture, so that a constant answer scores 1.
        for part, rows in ("boxes", slice(4)), ("scores", slice(4, None)):
            report[part] = float((output - wanted)[rows].norm() / (wanted - usual)[rows].norm())
    Path("report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    torch.set_num_threads(2)
    torch.set_grad_enabled(False)
    main(*sys.argv[1:])
