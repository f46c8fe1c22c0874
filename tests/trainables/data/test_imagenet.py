import io
import json
import random
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat

from tests.support import images
from tests.support.sweeps import command
from trainables.data import imageset, layouts, loader, shards
from trainables.engine import checkpoint
from trainables.errors import DataError
from trainables.tasks import start_weights
from trainables.tasks.imagenet import ImageNet, ImageNetSettings


def content(source):
    found = imageset.load(source, 288, threads=2)
    return sorted(
        (bool(found.validation[row]), int(found.labels[row]), bytes(found.read(row)))
        for row in range(len(found.labels))
    )


def tarred(files, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def flat_validation(source):
    return {f"ILSVRC2012_val_{n:08}": path for n, path in enumerate(sorted(source.glob("val/*/*"), reverse=True), 1)}


def kaggle(source, out):
    shutil.copytree(source / "train", out / "ILSVRC/Data/CLS-LOC/train")
    images.write(out / "ILSVRC/Data/CLS-LOC/test/unlabelled.JPEG", images.encoded(0))
    rows = ["ImageId,PredictionString"]
    for name, path in flat_validation(source).items():
        images.write(out / f"ILSVRC/Data/CLS-LOC/val/{name}.JPEG", path.read_bytes())
        rows.append(f"{name},{path.parent.name} 1 2 3 4")
    (out / "LOC_val_solution.csv").write_text("\r\n".join(rows))
    return out


def official(source, out):
    classes = sorted(source.glob("train/*"), reverse=True)
    inner = {
        f"{folder.name}.tar": tarred({path.name: path.read_bytes() for path in folder.iterdir()}) for folder in classes
    }
    images.write(out / "ILSVRC2012_img_train.tar", tarred(inner))
    flat = flat_validation(source)
    images.write(
        out / "ILSVRC2012_img_val.tar", tarred({f"{name}.JPEG": path.read_bytes() for name, path in flat.items()})
    )
    numbers, meta = {folder.name: number for number, folder in enumerate(classes, 1)}, io.BytesIO()
    savemat(
        meta, {"synsets": np.array([(n, name) for name, n in numbers.items()], [("ILSVRC2012_ID", "O"), ("WNID", "O")])}
    )
    truth = "\n".join(str(numbers[path.parent.name]) for path in flat.values()).encode()
    devkit = {"kit/data/meta.mat": meta.getvalue(), "kit/data/ILSVRC2012_validation_ground_truth.txt": truth}
    images.write(out / "ILSVRC2012_devkit_t12.tar.gz", tarred(devkit, "w:gz"))
    return out


def hugging_face(source, out):
    (out / "data").mkdir(parents=True)
    for split, name in (("train", "train"), ("val", "validation"), ("val", "test")):
        rows = [
            {"image": {"bytes": p.read_bytes()}, "label": -1 if name == "test" else int(p.parent.name[1:])}
            for p in source.glob(f"{split}/*/*")
        ]
        for shard in (0, 1):
            pq.write_table(pa.Table.from_pylist(rows[shard::2]), out / f"data/{name}-0000{shard}-of-00002.parquet")
    return out


def archive(source, out):
    files = {f"wrapper/{path.relative_to(source)}": path.read_bytes() for path in source.rglob("*.JPEG")}
    return images.write(out / "set.tar.gz", tarred(files, "w:gz"))


def cluttered(source, out):
    shutil.copytree(source, out)
    for name in (
        ".DS_Store",
        "train/.DS_Store",
        "train/n00000001/._a.JPEG",
        "train/__MACOSX/n1/a.JPEG",
        "train/n00000002/notes.txt",
    ):
        images.write(out / name, b"clutter")
    images.write(out / "manifest.json", b'{"format": "someone else\'s"}')
    for path, suffix in zip(out.glob("train/n00000003/*"), (".jpg", ".JPG", ".Jpeg"), strict=False):
        path.rename(path.with_suffix(suffix))
    return out


@pytest.mark.parametrize("layout", [kaggle, official, hugging_face, archive, cluttered])
def test_every_layout_is_the_same_data(layout, folders, tmp_path):
    expected = content(folders)
    assert len(expected) == 44 * 5
    assert content(layout(folders, tmp_path / "set")) == expected


def test_a_flat_validation_set_without_labels_is_explained(folders, tmp_path):
    (kaggle(folders, tmp_path) / "LOC_val_solution.csv").unlink()
    with pytest.raises(DataError, match=r"not in class folders.*LOC_val_solution.csv"):
        layouts.find(tmp_path)


@pytest.mark.parametrize("size", [(40, 30), (600, 400)])
@pytest.mark.parametrize(("mode", "kind"), [("L", "JPEG"), ("CMYK", "JPEG"), ("RGBA", "PNG"), ("P", "PNG")])
def test_unusual_images_are_read_as_rgb(mode, kind, size):
    original = images.encoded(1, size, mode, kind)
    plain = io.BytesIO()
    Image.open(io.BytesIO(original)).convert("RGB").save(plain, "PNG")
    found, expected = (loader.crop(bytearray(data), 24) for data in (shards.stored(original, 288), plain.getvalue()))
    assert found.shape == (3, 24, 24)
    assert (found.float() - expected.float()).abs().mean() < 2


def test_prepare_names_a_cut_image_and_then_resumes(folders, tmp_path):
    source, out = shutil.copytree(folders, tmp_path / "source"), tmp_path / "out"
    cut = images.write(source / "train/n00000007/cut.JPEG", images.encoded(0, (600, 400))[:3000])
    assert str(cut) in command("orchestrator", "prepare", "imagenet", source, out, code=2).stderr
    with pytest.raises(DataError, match="partly prepared"):
        imageset.survey(out, 288)
    before = {path: path.stat().st_mtime_ns for path in out.glob("shard-*")}
    cut.unlink()
    assert "176 train and 44 validation images" in command("orchestrator", "prepare", "folder", source, out).stdout
    assert len(before) == 87
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert content(out) == content(folders)
    assert "other data" in command("orchestrator", "prepare", "folder", source, out, "--size", "20", code=2).stderr


def test_an_archive_member_cannot_leave_its_folder(tmp_path):
    source = images.write(
        tmp_path / "bad.tar.gz", tarred({f"../../../../../../../..{tmp_path}/escaped.JPEG": b"x"}, "w:gz")
    )
    with pytest.raises(DataError, match="cannot unpack"):
        layouts.find(source)
    assert not (tmp_path / "escaped.JPEG").exists()


def test_an_enormous_image_is_refused_without_being_decoded():
    file = io.BytesIO()
    Image.new("1", (9100, 9100)).save(file, "PNG")
    with pytest.raises(ValueError, match="80 megapixels"):
        shards.stored(file.getvalue(), 288)


def test_staging_copies_once(folders, tmp_path, monkeypatch):
    monkeypatch.setenv("NODE_DISK", str(tmp_path))
    staged = imageset.load(folders, 288, 1, "$NODE_DISK")
    times = {path: path.stat().st_mtime_ns for path in staged.folder.glob("*.arrow")}
    assert staged.folder.parent == tmp_path
    assert imageset.load(folders, 288, 1, "$NODE_DISK").read(5) == imageset.load(folders, 288, 1).read(5)
    assert {path: path.stat().st_mtime_ns for path in times} == times


@given(st.integers(1, 900), st.integers(1, 900), st.floats(0.01, 1), st.integers())
def test_a_crop_stays_inside_its_image(height, width, smallest, seed):
    top, left, tall, wide = loader.random_box(height, width, smallest, random.Random(seed))
    assert 0 <= top < top + tall <= height
    assert 0 <= left < left + wide <= width


def task(small_tasks, **settings):
    return ImageNet(ImageNetSettings.from_plain(small_tasks["imagenet"] | settings))


def test_an_epoch_is_a_new_shuffle_of_the_base_classes_alone(small_tasks):
    made = task(small_tasks)
    labels = {split: set(made.loader.images.labels[rows]) for split, (rows, _) in made.examples.items()}
    assert [len(found) for found in labels.values()] == [4, 20, 20]
    assert len(set.union(*labels.values())) == 44
    first, second = (list(made.batches(epoch, 0)) for epoch in (0, 1))
    assert first[0][0].dtype == torch.uint8
    assert torch.cat([batch[1] for batch in first]).bincount().tolist() == [4] * 4
    assert first[0][1].tolist() != second[0][1].tolist()


def test_top1_tests_on_the_official_validation_images(small_tasks):
    made = task(small_tasks, evaluation="top1", classes={"base": 44})
    made.inspect()
    rows = {split: set(found.tolist()) for split, (found, _) in made.examples.items()}
    assert rows["test"] == set(made.loader.images.validation.nonzero()[0])
    assert sum(map(len, rows.values())) == len(set.union(*rows.values())) == 44 * 5
    assert 0 <= made.evaluate(made.network(0).eval(), "test")["accuracy"] <= 1


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ({"base": 10, "validation": 20, "test": 20}, "needs 50 classes"),
        ({"base": 4, "validation": 19, "test": 20}, "an episode needs 20"),
    ],
)
def test_too_few_classes_are_refused(classes, message, small_tasks):
    with pytest.raises(DataError, match=message):
        task(small_tasks, classes=classes).inspect()


def test_shots_are_not_refused_where_the_images_have_only_been_counted_to_two(small_tasks, folders, tmp_path):
    made = task(small_tasks, data=str(official(folders, tmp_path)), shots=3, images_per_class=4)
    made.inspect()
    assert 0 <= made.evaluate(made.network(0).eval(), "test")["accuracy"] <= 1


def test_given_weights_are_used_unless_they_have_seen_the_novel_classes(small_tasks, tmp_path):
    path = Path(tmp_path, "weights.pt")
    torch.save(torchvision.models.resnet18().state_dict(), path)
    with pytest.raises(DataError, match="trained on 40 of the novel classes"):
        task(small_tasks, weights=str(path)).inspect()
    other = torchvision.models.resnet18(num_classes=365)
    torch.save(other.state_dict(), path)
    made = task(small_tasks, weights=str(path))
    made.inspect()
    assert torch.equal(made.network(0).features.trunk.conv1.weight, other.conv1.weight)
    with pytest.raises(DataError, match="do not fit a ResNet-34"):
        task(small_tasks, weights=str(path), depth=34).inspect()


@pytest.mark.parametrize(
    ("classes", "seen"),
    [
        (["n00000001", "n00000003"], {"n00000001"}),
        (["cat", "dog"], set()),
        (["0", "1"], None),
        ([f"c{n}" for n in range(1000)], None),
    ],
)
def test_an_earlier_sweeps_classes_are_matched_by_name_or_refused_where_names_cannot_be(classes, seen, tmp_path):
    (winner := tmp_path / "data/winner").mkdir(parents=True)
    checkpoint.save(winner / "weights.pt", {"trial": {"network": {}}})
    recipe = {"trial": "trial", "data": {"seen_classes": json.dumps(["n00000001", "n00000002"])}}
    (winner / "recipe.json").write_text(json.dumps(recipe))
    if seen is None:
        with pytest.raises(DataError, match="no telling which novel classes"):
            start_weights.read(tmp_path, classes)
    else:
        assert start_weights.read(tmp_path, classes)[1] == seen
