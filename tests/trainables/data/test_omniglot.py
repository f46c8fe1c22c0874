import functools
import http.server
import json
import shutil
import threading
import zipfile

import pytest

from tests.support import images
from trainables import oneshot
from trainables.data import omniglot
from trainables.errors import DataError
from trainables.tasks.omniglot import Omniglot, OmniglotSettings


def test_every_layout_is_the_same_data(tmp_path):
    zips = images.omniglot_zips(tmp_path / "zips")
    for archive in zips.iterdir():
        zipfile.ZipFile(archive).extractall(tmp_path / "unpacked")
    shutil.copytree(tmp_path / "unpacked", tmp_path / "torchvision/omniglot-py")
    shutil.copytree(zips, tmp_path / "torchvision/omniglot-py", dirs_exist_ok=True)
    for clutter in (
        ".DS_Store",
        "images_background/background_0/character00/._00.png",
        "__MACOSX/images_background/a/b/c.png",
    ):
        images.write(tmp_path / "unpacked" / clutter, b"clutter")
    omniglot.prepare(zips, tmp_path / "prepared")
    tables = [omniglot.Drawings(tmp_path / name).table for name in ("zips", "unpacked", "torchvision", "prepared")]
    assert len(tables[0]) == 5 * 21 * 3
    assert all(table.equals(tables[0]) for table in tables)


def test_downloading(tmp_path):
    site = images.omniglot_zips(tmp_path / "site")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=site)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        home = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(DataError, match=r"all_runs.zip could not be downloaded.*settings.data"):
            omniglot.download(tmp_path / "got", home)
        (site / "one-shot-classification").mkdir()
        zipfile.ZipFile(site / "one-shot-classification/all_runs.zip", "w").close()
        assert len(omniglot.Drawings(omniglot.download(tmp_path / "got", home)).table) == 5 * 21 * 3
        server.shutdown()


def test_what_is_wrong_with_the_data_is_named(tmp_path):
    zips = images.omniglot_zips(tmp_path / "zips")
    omniglot.prepare(zips, tmp_path / "new")
    (tmp_path / "new/manifest.json").write_text(json.dumps({"format": 99, "kind": "omniglot"}))
    with pytest.raises(DataError, match="data format 99"):
        omniglot.Drawings(tmp_path / "new")
    (zips / "images_evaluation.zip").write_bytes(b"PK cut short")
    with pytest.raises(DataError, match=r"images_evaluation.zip is not a whole zip"):
        omniglot.Drawings(zips)
    (zips / "images_evaluation.zip").unlink()
    with pytest.raises(DataError, match="has no images_evaluation"):
        omniglot.Drawings(zips)


def test_the_real_data_splits_without_overlap_and_pixels_score_as_known(real_data):
    task = Omniglot(OmniglotSettings(data=real_data / "omniglot"))
    train, validation, test = (task.subset(split) for split in ("train", "validation", "test"))
    assert (len(train.images) + len(validation.images), len(test.images)) == (964 * 20, 659 * 20)
    assert {image.numpy().tobytes() for image in train.images}.isdisjoint(
        i.numpy().tobytes() for i in validation.images
    )
    found = oneshot.score(test.images.flatten(1).float(), oneshot.draw(test.labels, 1000), "l2")
    assert 0.2 < found["accuracy"] < 0.28
    assert len(task.drawings.subset("runs", task.drawings.alphabets("runs")).images) == 800


def test_the_training_set_shrinks_alone_and_each_shape_of_episode_is_scored(small_tasks):
    whole, small = (
        Omniglot(OmniglotSettings.from_plain(small_tasks["omniglot"] | changes))
        for changes in ({}, {"training_alphabets": 1, "drawings": 2, "ways": 5, "shots": [1, 2]})
    )
    assert [made.subset("train").labels.bincount().tolist() for made in (whole, small)] == [[3] * 42, [2] * 21]
    assert all(whole.subset(split).images.equal(small.subset(split).images) for split in ("validation", "test"))
    found = small.evaluate(small.network(0).eval(), "test")
    assert {"accuracy", "accuracy_5way_2shot", "within_alphabet", "within_alphabet_5way_2shot"} <= found.keys()
