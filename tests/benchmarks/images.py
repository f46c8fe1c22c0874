"""A sweep on a frozen backbone beside one pass of that backbone, and what the stored size of images costs.

Both use timm's resnet50.a1_in1k, which must be in Hugging Face's cache where there is no network.
"""

import json
import os
import random
import time

import numpy as np
import torch
from PIL import Image

from orchestrator.system import machine
from tests.benchmarks.training import apart
from tests.support.sweeps import ROOT, command
from trainables import oneshot
from trainables.data import archives, loader, shards
from trainables.runtime import hardware

BACKBONE = "resnet50.a1_in1k"
# For a quick check that the benchmark works: a few trials, on small crops.
TRIALS, SIZE, EVERY = (2, 32, 100) if os.environ.get("BENCHMARK_TINY") else (256, 224, 1)


def classifier(**options):
    import timm

    return timm.create_model(BACKBONE, pretrained=True, **options).eval().to(memory_format=torch.channels_last)


def normalised(network, images):
    mean, deviation = (torch.tensor(network.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    return ((images / 255 - mean) / deviation).contiguous(memory_format=torch.channels_last)


def _one_pass(files):
    """The seconds of a plain loop on all cores, in the sweep's precision. Start-up is not counted."""
    half, network = hardware.claim(machine.cpus(), False).half_dtype(), classifier(num_classes=0)
    started = time.perf_counter()
    with torch.no_grad(), torch.autocast("cpu", half, enabled=half is not None):
        for start in range(0, len(files), 32):
            pictures = [Image.open(file).convert("RGB").resize((SIZE, SIZE)) for file in files[start : start + 32]]
            network(normalised(network, torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2)))
    return time.perf_counter() - started


def frozen(scratch, options):
    data = archives.unpacked(options.data / "cifar10/subset.tar.gz")
    files = sorted(data.glob("*/train/*/*"))[::EVERY]
    wall = apart(_one_pass, files)
    yield "Run", "Seconds", "× one pass", "Test accuracy, 3-way 1-shot", "5-shot"
    settings = f"settings.data={data}", f"settings.backbone={BACKBONE}", f"settings.image_size={SIZE}"
    started, folder = time.perf_counter(), scratch / "sweep"
    command("orchestrator.sweep", ROOT / "search_spaces/images.yaml", f"trials={TRIALS}", *settings, "--dir", folder)
    seconds = time.perf_counter() - started
    test = json.loads(command("orchestrator", "best", folder, "--json").stdout)["test"]
    raw, won = (
        [f"{test[f'test/{name}{end}']['mean']:.1%}" for end in ("", "_3way_5shot")]
        for name in ("raw_accuracy", "accuracy")
    )
    yield f"One pass over {len(files):,} images; nearest class mean on raw embeddings", f"{wall:.0f}", "1", *raw
    yield f"{TRIALS} trials and confirmation, from an empty cache", f"{seconds:.0f}", f"**{seconds / wall:.1f}**", *won


def _outcomes(network, files, classes, size, crops):
    """The accuracy and the loss of each photo whose class the network knows, and embeddings as photos × crops."""
    images = []
    for number, file in enumerate(files):
        stored = bytearray(shards.stored(file.read_bytes(), size))
        # A seed gives nearly the same box at any stored size, unless rounding rejects a draw.
        sources = [random.Random(number * crops + crop) for crop in range(crops)] or [None]
        images += [loader.crop(stored, SIZE, 0.08, source) for source in sources]
    maps = (network.forward_features(normalised(network, batch)) for batch in torch.stack(images).split(32))
    embeddings = torch.cat([network.forward_head(one, pre_logits=True) for one in maps]).unflatten(0, (len(files), -1))
    scores = network.get_classifier()(embeddings).float().log_softmax(-1)
    known = [(row, truth) for row, truth in zip(scores, classes, strict=True) if truth is not None]
    right = torch.stack([(row.argmax(-1) == truth).double().mean() for row, truth in known])
    return right, torch.stack([-row[:, truth].mean() for row, truth in known]), embeddings.float()


def stored_size(_, options):
    from timm.data import ImageNetInfo

    files = sorted(archives.unpacked(options.data / "imagenet/fullsize.tar.gz").glob("*/train/*/*"))
    names, half = ImageNetInfo().label_names(), hardware.claim(1, False).half_dtype()
    folders, network = [file.parent.name for file in files], classifier()
    classes = [names.index(folder) if folder in names else None for folder in folders]
    episodes = oneshot.draw(torch.tensor(list(map(folders.index, folders))), 1000)

    def change(found, original, scale, digits):
        differences = scale * (found - original).double()
        return f"{differences.mean():+.{digits}f} ± {1.96 * differences.std() / len(differences) ** 0.5:.{digits}f}"

    yield "Crops", "Stored", "kB", "Top-1, %", "Change", "Loss", "Change", "Cosine to the original", "20-way 1-shot, %"
    for name, crops in (("Evaluation", 0), ("Training", 4)):
        original = None
        for size in (0, shards.STORED_SIZE):
            with torch.no_grad(), torch.autocast("cpu", half, enabled=half is not None):
                right, losses, embeddings = found = _outcomes(network, files, classes, size, crops)
            original = original or found
            one_shot = np.mean([oneshot.score(crop, episodes, "cosine")["accuracy"] for crop in embeddings.unbind(1)])
            yield (
                name,
                f"{size} px" if size else "Original",
                round(np.mean([len(shards.stored(file.read_bytes(), size)) for file in files]) / 1000),
                f"{100 * right.mean():.1f}",
                change(right, original[0], 100, 1) if size else "",
                f"{losses.mean():.3f}",
                change(losses, original[1], 1, 3) if size else "",
                f"{torch.cosine_similarity(embeddings, original[2], -1).median():.3f}" if size else "",
                f"{100 * one_shot:.1f}",
            )
