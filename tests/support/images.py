"""Small generated data sets, in the layouts of the real ones."""

import io
import zipfile

import numpy as np
from PIL import Image


def encoded(seed, size=(40, 30), mode="RGB", kind="JPEG"):
    blocks = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(blocks).resize(size).convert(mode).save(file, kind)
    return file.getvalue()


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def class_folders(root, classes=44, images=4, validation=1):
    for label in range(classes):
        for split, count in (("train", images), ("val", validation)):
            for index in range(count):
                name = f"{split}/n{label:08}/n{label:08}_{split}{index}.JPEG"
                write(root / name, encoded([label, index, len(split)]))
    return root


def omniglot_zips(root):
    root.mkdir(parents=True, exist_ok=True)
    for part, alphabets in (("images_background", 3), ("images_evaluation", 2)):
        with zipfile.ZipFile(root / f"{part}.zip", "w") as archive:
            for alphabet, character, drawing in np.ndindex(alphabets, 21, 3):
                name = f"{part}/{part[7:]}_{alphabet}/character{character:02}/{drawing:02}.png"
                archive.writestr(
                    name, encoded([len(part) + alphabets, alphabet, character, drawing], (35, 35), "1", "PNG")
                )
    return root


def small_tasks(root):
    """Settings under which each task trains in a moment."""
    omniglot, folders = omniglot_zips(root / "omniglot"), class_folders(root / "folders")
    classes = {"base": 4, "validation": 20, "test": 20}
    few = {"data": str(folders), "filters": 4, "batch_size": 64}
    return {
        "xor": {"steps_per_epoch": 40},
        "regression": {"steps_per_epoch": 40, "offsets": True},
        "omniglot": few
        | {"data": str(omniglot), "validation_alphabets": 1, "training_alphabets": 2}
        | {"episodes": 20, "rotations": True, "batch_size": 32},
        "imagenet": {
            "data": str(folders),
            "depth": 18,
            "image_size": 16,
            "classes": classes,
            "batch_size": 8,
            "episodes": 20,
            "images_per_class": 2,
            "lr": 0.01,
        },
        "images": {
            "data": str(folders),
            "backbone": "test_resnet",
            "pretrained": False,
            "shots": [1, 3],
            "image_size": 32,
            "classes": {"base": 4},
            "batch_size": 8,
            "episodes": 20,
        },
        "mnist": few,
        "cifar10": few,
    }
