"""The `images` task, from a folder of photos to labels. Its backbones are timm's smallest, with made-up weights."""

import io
import json
import os
import shutil
import threading

import mlflow
import numpy as np
import pytest
import timm
import torch
from PIL import ExifTags, Image
from safetensors.torch import save_file

from orchestrator.errors import Refusal
from orchestrator.spec.load import load
from tests.support import images
from tests.support.packs import assignment, train
from tests.support.sweeps import ROOT, Sweep
from trainables.data import embeddings, examples, shards
from trainables.errors import DataError
from trainables.models import backbone
from trainables.tasks.images import Images, ImagesSettings

SPEC, TINY = ROOT / "search_spaces/images.yaml", "test_resnet.r160_in1k"


def photo(label, index):
    """A class is a pattern of colours, under noise."""
    pattern, noise = (np.asarray(Image.open(io.BytesIO(images.encoded(seed)))) for seed in (label, [label, index + 1]))
    file = io.BytesIO()
    Image.fromarray((0.7 * pattern + 0.3 * noise).astype(np.uint8)).save(file, "JPEG")
    return file.getvalue()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for label, index in np.ndindex(10, 8):
        images.write(root / f"class {label}/{index}.jpg", photo(label, index))
    return root


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A network, and the environment of a machine that is offline and has it in Hugging Face's cache."""
    torch.manual_seed(1)
    network, hub = timm.create_model(TINY).eval(), tmp_path_factory.mktemp("hub")
    repository, revision = hub / f"models--timm--{TINY}", "0" * 40
    images.write(repository / "refs/main", revision.encode())
    save_file(network.state_dict(), file := images.write(repository / f"snapshots/{revision}/model.safetensors", b""))
    return network, file, {"HF_HUB_CACHE": str(hub), "HF_HUB_OFFLINE": "1"}


def plain_embeddings(network, task, files):
    mean, deviation = (torch.tensor(network.pretrained_cfg[name]).view(3, 1, 1) for name in ("mean", "std"))
    inputs = (torch.stack([task.read_image(file) for file in files]) / 255 - mean) / deviation
    with torch.no_grad():
        return network.forward_head(network.forward_features(inputs), pre_logits=True)


def task(photos, **settings):
    few = {"data": str(photos), "backbone": TINY, "image_size": 32, "precision": "float32", "pretrained": False}
    return Images(ImagesSettings.from_plain(few | settings))


def test_the_shipped_spec_leads_from_ten_folders_to_labels_for_new_classes(photos, published, tmp_path):
    sweep, data, cache = (
        Sweep(tmp_path, SPEC.read_text()),
        shutil.copytree(photos, tmp_path / "data"),
        tmp_path / "cache",
    )
    small = f"settings.data={data}", "settings.image_size=32", "settings.epochs=2", "trials=6", "confirm=none"
    environment = published[2] | {"ORCHESTRATOR_CACHE": str(cache)}
    missing = sweep.run(*small, "settings.backbone=test_efficientnet", env=environment, code=2).stderr
    assert "could not be fetched from timm/test_efficientnet" in missing and "settings.weights" in missing
    assert not sweep.dir.exists()

    output = sweep.run(*small, f"settings.backbone=timm/{TINY}", env=environment).stdout
    assert f"The weights of {TINY} may have seen the novel classes" in output
    assert {"test/accuracy", "test/accuracy_3way_5shot", "test/raw_accuracy"} <= sweep.best()["test"].keys()
    assert len(list(cache.glob("embeddings-*"))) == 1

    # The model needs neither the data, nor the cache, nor the hub.
    for folder in (data, cache):
        shutil.rmtree(folder)
    known, truth = tmp_path / "known", {}
    for label, name in enumerate(["a cat", "b 'dog'", "c ñu"], 20):
        for index in range(label - 19):
            images.write(known / (f"{name}/{index}.jpg" if label > 20 else f"{name}.jpg"), photo(label, index))
        truth |= {str(images.write(tmp_path / f"new/{label}-{n}.jpg", photo(label, n))): name for n in (7, 8)}
    found = json.loads(sweep.ask("classify", "--examples", known, tmp_path / "new", "--json").stdout)
    assert {row["image"]: row["label"] for row in found} == truth
    model, params = mlflow.pyfunc.load_model(str(sweep.dir / "model")), {"examples": str(known)}
    assert model.predict(list(map(Image.open, truth)), params=params).tolist() == list(truth.values())
    scores = model.predict(list(truth), params=params | {"output": "scores"})
    assert np.allclose(-scores, [list(row["distances"].values()) for row in found], atol=1e-5)
    with pytest.raises(ValueError, match=r"cut\.jpg cannot be read as an image"):
        model.predict([str(images.write(tmp_path / "cut.jpg", photo(0, 0)[:700]))], params=params)
    assert "absent does not exist" in sweep.ask("classify", "--examples", known, tmp_path / "absent", code=2).stderr


def test_a_frozen_backbone_gives_timms_own_embeddings_once_and_its_trials_are_stacked(
    photos, published, tmp_path, monkeypatch
):
    network, file, _ = published
    made = task(photos, frozen=True, weights=str(file))
    classes = made.split(names := sorted(os.listdir(photos)))["validation"]  # noqa: PTH208
    files = [path for label in classes for path in sorted((photos / names[label]).iterdir())]
    assert torch.allclose(made.embedded["validation"], plain_embeddings(network, made, files), atol=1e-5)
    assert torch.equal(made.network(0).embed(made.embedded["test"]), made.embedded["test"])

    monkeypatch.setattr(backbone, "build", None)
    common = json.loads(json.dumps(vars(made.settings) | {"classes": {}, "epochs": 2, "batch_size": 8}, default=str))
    members = {f"t{n}": common | {"lr": 10.0**-n, "weights_seed": n} for n in (1, 2, 3)}
    together = train(assignment("images", members, tmp_path))[0]
    alone = train(assignment("images", {"t2": members["t2"]}, tmp_path))[0]
    assert together["t2"][2] == pytest.approx(alone["t2"][2], rel=1e-4)
    assert together["t1"][2]["norm/features"] != together["t2"][2]["norm/features"]
    assert made.stacked and not task(photos).stacked


@pytest.mark.parametrize(("name", "size"), [(TINY, 32), ("test_vit", 64)])
def test_fine_tuning_starts_from_the_given_weights_and_scratch_from_the_seed(name, size, photos, tmp_path):
    given = timm.create_model(name).state_dict()
    torch.save(given, tmp_path / "weights.pt")
    tuned = task(photos, backbone=name, image_size=size, weights=str(tmp_path / "weights.pt"))
    assert "The given weights may have seen" in tuned.inspect()["caution"]
    scratch = task(photos, backbone=name, image_size=size)
    assert "caution" not in scratch.inspect()
    kernel = next(key for key, value in given.items() if value.dim() == 4)
    first, second, drawn, again, other = (
        made.network(seed).features.trunk.get_parameter(kernel)
        for made, seed in ((tuned, 0), (tuned, 1), (scratch, 0), (scratch, 0), (scratch, 1))
    )
    assert torch.equal(first, given[kernel]) and torch.equal(second, first) and first.requires_grad
    assert torch.equal(drawn, again) and not torch.equal(drawn, other)
    with pytest.raises(DataError, match="do not fit test_efficientnet"):
        task(photos, backbone="test_efficientnet", weights=str(tmp_path / "weights.pt")).inspect()


def test_the_caution_counts_the_novel_classes_that_are_imagenets(photos):
    made = task(photos, backbone="resnet18", frozen=True)
    assert "were trained on 1 of the 2 novel classes, such as n01440764" in made._caution(["n01440764", "n00000001"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ways": 5}, "has 10 classes and the split needs 12.*Lower settings.ways to 4"),
        ({"ways": 4, "classes": {"validation": 3}}, "validation split has 3 classes, and an episode needs 4"),
        ({"classes": {"base": 8}}, "needs 14 classes"),
        ({"shots": [1, 8]}, "3-way 8-shot episode needs 3 classes with 9 images.*lower settings.shots to 7"),
        ({"shots": 5, "images_per_class": 5}, "need 6 images of a class, and settings.images_per_class is 5"),
        ({"shots": []}, "settings.shots is a number from 1 to 100"),
        ({"ways": [3, 1]}, "settings.ways is a number from 2"),
        ({"backbone": "resnett50"}, "no backbone called 'resnett50'.*resnet50"),
        ({"backbone": "resnet50.a1_1k"}, r"no backbone called.*resnet50\.a1_in1k"),
        ({"backbone": "test_vit", "image_size": 16, "weights": "absent.pt"}, "there is no file"),
    ],
)
def test_bad_input_is_refused_with_the_numbers_and_the_remedy(settings, message, photos):
    few = {"data": str(photos), "pretrained": False, "backbone": TINY, "image_size": 32}
    with pytest.raises(Refusal, match=message):
        load({"trainable": "images", "trials": 1, "settings": few | settings})


def test_a_damaged_photo_is_named_before_the_sweep_starts(photos, tmp_path):
    data = shutil.copytree(photos, tmp_path / "data")
    images.write(data / "class 3/cut.jpg", photo(0, 0)[:700])
    with pytest.raises(DataError, match=r"class 3/cut\.jpg"):
        task(data).inspect()


def test_processes_share_the_embedding_and_finish_what_a_dead_one_had_taken(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_CACHE", str(tmp_path))
    rows, done, found, both = torch.arange(640), [], [], threading.Barrier(2, timeout=60)

    def dying(piece):
        raise KeyboardInterrupt

    def embed(piece):
        # Neither finishes its first piece until the other is at work too.
        if not done:
            both.wait()
        done.extend(piece.tolist())
        return piece[:, None].float()

    with pytest.raises(KeyboardInterrupt):
        embeddings.cached("x", [rows], dying)
    second = threading.Thread(target=lambda: found.extend(embeddings.cached("x", [rows], embed)))

    def first(piece):
        if second.ident is None:
            second.start()
        return embed(piece)

    found.extend(embeddings.cached("x", [rows], first))
    second.join()
    assert sorted(done) == rows.tolist() == found[0].flatten().tolist() == found[1].flatten().tolist()


def test_examples_are_refused_where_a_class_would_be_lost_or_alone(tmp_path):
    images.write(tmp_path / "cat/1.jpg", b"")
    assert "has examples of 1 class," in refusal_of(tmp_path)
    images.write(tmp_path / "dog/1.heic", b"")
    assert "dog holds no image" in refusal_of(tmp_path)


def refusal_of(folder):
    with pytest.raises(DataError) as refused:
        examples.by_class(folder)
    return str(refused.value)


@pytest.mark.parametrize("size", [(40, 30), (600, 400)])
def test_a_photo_that_was_taken_on_its_side_is_stored_upright(size):
    upright, file, notes = Image.open(io.BytesIO(images.encoded(3, size))), io.BytesIO(), Image.Exif()
    notes[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(file, "JPEG", exif=notes, quality=95)
    found, expected = (
        np.asarray(Image.open(io.BytesIO(shards.stored(data, 288))), float)
        for data in (file.getvalue(), images.encoded(3, size))
    )
    assert found.shape == expected.shape and abs(found - expected).mean() < 5
