"""Checks every trainer on a GPU against the CPU, and times it beside the usual recipes.

    python -m tests.benchmarks.gpu [--images FOLDER_OF_CLASS_FOLDERS]

It needs only torch, torchvision, pyarrow and simplejpeg, makes its own data, and ends within 8 minutes.
Without a GPU it runs the same code on the CPU at a small size, which shows only that the script works.
"""

import argparse
import dataclasses
import io
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import nn

from tests.benchmarks.training import plain_convnet, plain_step
from tests.support import images
from trainables.data import imageset, shards
from trainables.engine.learner import Solo
from trainables.engine.pack import PackLoop
from trainables.errors import DeviceError
from trainables.protocol import Assignment, Member
from trainables.runtime import gpu_proof, hardware

LIMIT_SECONDS = 470
CUDA = torch.cuda.is_available()
CORES = len(os.sched_getaffinity(0))
SECONDS = 20 if CUDA else 3


def reference_images(folder, size):
    """The training transform of torchvision's classification reference."""
    kit = torchvision.transforms
    steps = [
        kit.RandomResizedCrop(size),
        kit.RandomHorizontalFlip(),
        kit.PILToTensor(),
        kit.ConvertImageDtype(torch.float),
    ]
    return torchvision.datasets.ImageFolder(
        folder, kit.Compose([*steps, kit.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
    )


def new_pack(task, members, scratch, device):
    members = [Member(str(number), settings) for number, settings in enumerate(members)]
    return PackLoop(Assignment(task, members, members[0].settings["epochs"], scratch / "pack"), device)


def check(passed, text):
    print(f"{text}{'' if passed else '  FAILED'}", flush=True)
    return passed


def refusal(index):
    """Why the proof rejects GPU `index`, or None."""
    try:
        gpu_proof.prove(index)
    except DeviceError as error:
        return str(error)
    return None


def proof():
    """Whether the proof accepts every GPU, and rejects one that is not there."""
    count = torch.cuda.device_count() if CUDA else 0
    passed = True
    for index in range(count):
        reason = refusal(index)
        passed &= check(not reason, f"GPU {index}: {reason or 'its kernels work'}")
    reason = refusal(count)
    return passed & check(bool(reason), f"GPU {count}, which is not there: {reason or 'accepted'}")


def solos(pack):
    return [learner for learner in pack.learners if isinstance(learner, Solo)]


def short_trial(task, settings, scratch, device, backend=None, **changes):
    """A pack of one trial with both terms, eager unless `backend` is given."""
    values = settings | {"epochs": 1, "penalty": "weighted", "lambda1": 0.01, "precision": "float32"} | changes
    pack = new_pack(task, [values], scratch, device)
    for learner in solos(pack):
        learner.compile(backend)
    return pack


def final_metrics(pack):
    while not (report := pack.advance()).done:
        pass
    return report.outcomes["0"].epochs[-1][2]


def compare(label, found, expected, tolerance):
    gap = max(abs(found[name] / expected[name] - 1) for name in ("train/loss", "norm/features", "norm/weights"))
    return check(gap <= tolerance, f"{label} by {gap:.2%}")


def agreement(tasks, scratch, device):
    """Whether a short run gives the CPU's numbers: closely in float32, roughly in 16 bits."""
    agreed = True
    for task, settings in tasks.items():
        expected = final_metrics(short_trial(task, settings, scratch, hardware.CPU))
        for precision, tolerance in (("float32", 0.02), ("auto", 0.15)):
            found = final_metrics(short_trial(task, settings, scratch, device, precision=precision))
            agreed &= compare(f"{task}, {precision}: differs from the CPU", found, expected, tolerance)
    return agreed


def restoring(tasks, scratch, device):
    """Whether a trial that stops, and goes on from its checkpoint here or on the CPU, ends as an unbroken one."""
    agreed = True
    for task, settings in tasks.items():
        expected = final_metrics(short_trial(task, settings, scratch, device, epochs=2))
        pack = short_trial(task, settings, scratch, device, epochs=2)
        report = pack.advance(lambda: True)
        (member,) = pack.assignment.members
        rest = dataclasses.replace(
            pack.assignment,
            members=[dataclasses.replace(member, checkpoint=scratch / report.checkpoint)],
            epoch=report.epoch,
            step=report.step,
            checkpoint_stem=scratch / "restored",
        )
        for place in [device, hardware.CPU] if CUDA else [device]:
            pack = PackLoop(rest, place)
            for learner in solos(pack):
                learner.compile(None)
            label = f"{task}, restored on {place.device.type} at epoch {rest.epoch}, step {rest.step}: differs"
            # A GPU's kernels add in no fixed order.
            agreed &= compare(label, final_metrics(pack), expected, 0.02 if CUDA else 0)
    return agreed


def compiling(tasks, scratch, device):
    """Whether torch.compile works here, and gives eager mode's numbers."""
    expected = final_metrics(short_trial("imagenet", tasks["imagenet"], scratch, device))
    pack = short_trial("imagenet", tasks["imagenet"], scratch, device, "inductor")
    found = final_metrics(pack)
    if not all(learner.backend for learner in solos(pack)):
        return check(False, "imagenet, compiled: it fell back to eager mode")
    return compare("imagenet, compiled: differs from eager mode", found, expected, 0.02)


def rate(steps, count):
    """Items per second of an endless iterator of steps, after a warm-up."""
    for _ in range(10 if CUDA else 1):
        next(steps)
    torch.accelerator.synchronize() if CUDA else None
    started, done = time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        next(steps)
        done += count
    torch.accelerator.synchronize() if CUDA else None
    return done / (time.perf_counter() - started)


def our_steps(pack):
    for epoch in range(10**9):
        for inputs, targets in pack.task.batches(epoch, 0):
            for learner in pack.learners:
                learner.step(inputs, targets, 0, 1.0)
            yield


def photo_folder(root, source, count):
    """`count` files in 40 classes: links to the given images, or to made-up ones of ImageNet's usual size."""
    originals = sorted(path.resolve() for path in source.rglob("*.JPEG")) if source else []
    for number in range(0 if originals else 64):
        random, file = np.random.default_rng(number), io.BytesIO()
        smooth = np.asarray(Image.open(io.BytesIO(images.encoded(number, (500, 375)))), float)
        Image.fromarray((smooth + random.normal(0, 12, smooth.shape)).clip(0, 255).astype(np.uint8)).save(
            file, "JPEG", quality=92
        )
        originals.append(images.write(root.with_name("originals") / f"{number}.JPEG", file.getvalue()))
    for number in range(count):
        (root / f"{number % 40}").mkdir(parents=True, exist_ok=True)
        (root / f"{number % 40}/{number}.JPEG").symlink_to(originals[number % len(originals)])
    return root


def reference_steps(folder, size, batch, device):
    model = torchvision.models.resnet50(num_classes=40).to(device)
    optimizer, scaler = (
        torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-4),
        torch.amp.GradScaler(device.type, enabled=CUDA),
    )
    options = {"num_workers": CORES, "pin_memory": CUDA, "persistent_workers": True, "drop_last": True}
    batches = torch.utils.data.DataLoader(reference_images(folder, size), batch, shuffle=True, **options)
    while True:
        for inputs, targets in batches:
            with torch.autocast(device.type):
                loss = nn.functional.cross_entropy(
                    model(inputs.to(device, non_blocking=True)), targets.to(device, non_blocking=True)
                )
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            yield


def imagenet(scratch, source, device):
    size, batch, count = (224, 256, 25_600) if CUDA else (64, 16, 160)
    folder = photo_folder(scratch / "photos", source, count)
    reference = rate(reference_steps(folder, size, batch, device.device), batch)
    print(f"ResNet-50, torchvision's recipe: {reference:.0f} images/s", flush=True)
    settings = {
        "data": str(folder),
        "image_size": size,
        "batch_size": batch,
        "classes": {"base": 40, "validation": 0, "test": 0},
        "epochs": 1,
        "lr": 0.01,
    }
    finite = True
    for members in (1, 4):
        pack = new_pack("imagenet", [settings | {"lambda1": 1e-5 * (1 + n)} for n in range(members)], scratch, device)
        ours = rate(our_steps(pack), batch * members)
        finite &= all(learner.loss.isfinite().all() for learner in pack.learners)
        print(f"ResNet-50, ours, pack of {members}: {ours:.0f} images/s, {ours / reference:.1f}×", flush=True)
    rows = torch.arange(count).split(batch)
    decoded = rate((None for _ in range(10**9) for _ in pack.task.loader.batches(rows, seed=0)), batch)
    print(f"Our loader alone, {CORES} threads: {decoded:.0f} images/s", flush=True)
    # torchvision has deprecated its decoders.
    if CUDA and hasattr(torchvision.io, "decode_jpeg"):
        stored = imageset.load(folder, shards.STORED_SIZE, CORES)
        files = [torch.frombuffer(stored.read(row), dtype=torch.uint8) for row in range(batch)]
        decoded = rate((torchvision.io.decode_jpeg(files, device="cuda") for _ in range(10**9)), batch)
        print(f"nvJPEG alone, before cropping: {decoded:.0f} images/s", flush=True)
    return finite


def omniglot(scratch, device):
    batch, members = (128, 16) if CUDA else (32, 2)
    settings = images.small_tasks(scratch)["omniglot"] | {
        "filters": 128,
        "batch_size": batch,
        "epochs": 1,
        "augment": 0,
        "rotations": False,
    }
    pack = new_pack("omniglot", [settings | {"lambda1": 1e-5 * (1 + n)} for n in range(members)], scratch, device)
    inputs, targets = next(pack.task.batches(0, 0))
    body, head = plain_convnet(128).to(device.device), nn.Linear(128, pack.task.characters).to(device.device)
    optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()])
    plain = rate((plain_step(body, head, optimizer, inputs / 255, targets) for _ in range(10**9)), len(targets))
    ours = rate(our_steps(pack), len(targets) * members)
    print(f"Omniglot: plain {plain:.0f} images/s; ours, pack of {members}: {ours:.0f}, {ours / plain:.1f}×", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=Path, help="real JPEGs to time, instead of made-up ones")
    source, scratch = parser.parse_args().images, Path(tempfile.mkdtemp())
    os.environ["ORCHESTRATOR_CACHE"] = str(scratch / "cache")

    def leave(code, message=""):
        print(message, flush=True)
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(code)

    alarm = threading.Timer(LIMIT_SECONDS, leave, [1, "Out of time: the measurements above stand."])
    alarm.daemon = True
    alarm.start()
    print(f"torch {torch.__version__}, {torch.cuda.get_device_name() if CUDA else 'no GPU'}, {CORES} cores")
    if not proof():
        leave(1, "A check FAILED.")
    device, tasks = hardware.claim(CORES, gpu=CUDA), images.small_tasks(scratch)
    passed = agreement(tasks, scratch, device) & restoring(tasks, scratch, device) & compiling(tasks, scratch, device)
    omniglot(scratch, device)
    passed &= imagenet(scratch, source, device)
    leave(
        0 if passed else 1,
        f"All checks passed{'' if CUDA else ', but on the CPU alone'}." if passed else "A check FAILED.",
    )


if __name__ == "__main__":
    main()
