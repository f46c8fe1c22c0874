"""Writes a large image data set as Arrow shards, with an index that locates every image's bytes."""

import io
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image, ImageOps

from trainables.data import layouts, prepared
from trainables.errors import DataError
from trainables.runtime.files import replacing

KIND = "images"
INDEX = "index.arrow"
#: The longest that an image's shorter side is stored, unless the user says otherwise.
STORED_SIZE = 288
MAX_PIXELS = 80_000_000
_QUALITY = 90
_SHARDS = 256
_SCHEMA = pa.schema({"class": pa.string(), "image": pa.large_binary(), "validation": pa.bool_()})


def describe(parts: list[layouts.Part], size: int) -> prepared.Manifest:
    """The part of the manifest that is known before any image is read."""
    counts: dict[str, Counter[str]] = {layouts.TRAIN: Counter(), layouts.VALIDATION: Counter()}
    for part in parts:
        counts[part.split].update(part.counts)
    classes = sorted(counts[layouts.TRAIN])
    return {
        "fingerprint": prepared.digest([size, *(part.key for part in parts)]),
        "size": size,
        "classes": classes,
        "counts": {split: [counted[name] for name in classes] for split, counted in counts.items()},
        "counted_to": max(part.counted_to for part in parts) or None,
    }


def size_for(crop: int) -> int:
    """A stored size that leaves crops of this size the detail that the default leaves those of 224 px."""
    return max(STORED_SIZE, STORED_SIZE * crop // 224)


def open_image(encoded: bytes) -> Image.Image:
    image = Image.open(io.BytesIO(encoded))
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"over the limit of {MAX_PIXELS // 10**6} megapixels")
    return image


#: What Pillow raises for bytes that are not a whole image.
BAD_IMAGE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def stored(encoded: bytes, size: int) -> bytes:
    """The image upright and as RGB, with its shorter side at most `size`; 0 for no limit. It is decoded in full."""
    image = open_image(encoded)
    scale = min(1.0, size / min(image.size)) if size else 1.0
    target = round(image.width * scale), round(image.height * scale)
    image.draft(None, target)
    image.load()
    # A camera that is held on its side notes the turn, and leaves the pixels as they were.
    if (turn := image.getexif().get(ExifTags.Base.Orientation, 1)) in range(2, 9):
        image, target = ImageOps.exif_transpose(image), target[::-1] if turn in range(5, 9) else target
    elif scale == 1 and image.format == "JPEG" and image.mode in ("RGB", "L"):
        return encoded
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    file = io.BytesIO()
    if scale == 1:
        image.convert("RGB").save(file, "PNG", compress_level=1)
    else:
        image.convert("RGB").resize(target, Image.Resampling.BICUBIC).save(file, "JPEG", quality=_QUALITY)
    return file.getvalue()


def prepare(
    parts: list[layouts.Part],
    out: Path,
    size: int,
    threads: int,
    progress: Callable[[int, int], None] | None = None,
) -> prepared.Manifest:
    """Write what `out` still lacks. `progress` is told how many of how many shards are done."""
    manifest = describe(parts, size)
    per_shard = math.ceil(len(parts) / _SHARDS)
    groups = [parts[start : start + per_shard] for start in range(0, len(parts), per_shard)]
    names = [f"shard-{prepared.digest([size, *(part.key for part in group)])}.arrow" for group in groups]
    with prepared.locked(out):
        if existing := prepared.finished(out, KIND, manifest["fingerprint"]):
            return existing
        damaged: list[str] = []
        abandon = threading.Event()
        with ThreadPoolExecutor(threads) as pool:
            try:
                jobs = [
                    pool.submit(_write_shard, group, out / name, size, abandon)
                    for group, name in zip(groups, names, strict=True)
                ]
                for done, job in enumerate(jobs, 1):
                    damaged += job.result()
                    if progress:
                        progress(done, len(jobs))
            finally:
                abandon.set()
        if damaged:
            listed = "".join(f"\n  {line}" for line in damaged[:20])
            raise DataError(
                f"{len(damaged)} images cannot be read. Replace or remove them, and run this again:{listed}"
            )
        for leftover in {*out.glob("shard-*.arrow"), *out.glob(".*.tmp")} - {out / name for name in names}:
            leftover.unlink()
        manifest |= {"shards": names, "counted_to": None, "counts": _write_index(out, names, manifest["classes"])}
        prepared.write_manifest(out, KIND, **manifest)
    return manifest


class _Unfinished(Exception):
    pass


def _write_shard(parts: list[layouts.Part], path: Path, size: int, abandon: threading.Event) -> list[str]:
    """Return the images that cannot be read. If there are any, nothing is written."""
    damaged: list[str] = []

    def rows() -> Iterator[tuple[str, bytes, bool]]:
        for part in parts:
            for name, origin, encoded in part.read():
                if abandon.is_set():
                    raise _Unfinished
                try:
                    yield name, stored(encoded, size), part.split == layouts.VALIDATION
                except BAD_IMAGE as error:
                    damaged.append(f"{origin}: {error}")

    if path.exists() or abandon.is_set():
        return damaged
    try:
        with replacing(path) as draft:
            with pa.ipc.new_file(str(draft), _SCHEMA) as writer:
                remaining = rows()
                while batch := list(islice(remaining, 512)):
                    writer.write_batch(pa.record_batch(list(map(list, zip(*batch, strict=True))), schema=_SCHEMA))
            if damaged:
                raise _Unfinished
    except _Unfinished:
        pass
    return damaged


def _write_index(out: Path, names: list[str], classes: list[str]) -> dict[str, list[int]]:
    """Return the exact number of images of each class in each split."""
    pieces = []
    for number, name in enumerate(names):
        with pa.memory_map(str(out / name)) as file:
            whole = file.read_buffer()
            for batch in pa.ipc.open_file(whole).read_all().to_batches():
                # The batch is a view of the mapped file, so its addresses give places in the file.
                _, ends, content = batch["image"].buffers()
                bounds = np.frombuffer(ends, np.int64, len(batch) + 1) + (content.address - whole.address)
                pieces.append({
                    "shard": np.full(len(batch), number, np.int32),
                    "offset": bounds[:-1],
                    "length": np.diff(bounds).astype(np.int32),
                    "label": np.searchsorted(classes, batch["class"].to_pylist()).astype(np.int32),
                    "validation": batch["validation"].to_numpy(zero_copy_only=False),
                })  # fmt: skip
    index = {column: np.concatenate([piece[column] for piece in pieces]) for column in pieces[0]}
    table = pa.table(index)
    with replacing(out / INDEX) as draft, pa.ipc.new_file(str(draft), table.schema) as writer:
        writer.write_table(table)
    splits = {layouts.TRAIN: ~index["validation"], layouts.VALIDATION: index["validation"]}
    return {split: np.bincount(index["label"][rows], minlength=len(classes)).tolist() for split, rows in splits.items()}
