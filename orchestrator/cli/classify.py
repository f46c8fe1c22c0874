"""The `classify` command."""

import json
from argparse import Namespace

from orchestrator.errors import Refusal
from orchestrator.store.folder import Folder
from trainables.data import examples


def classify(arguments: Namespace) -> None:
    given = arguments.dir.expanduser()
    model = given if (given / "MLmodel").is_file() else Folder.open(given).model
    if not model.is_dir():
        raise Refusal(
            f"{given} has no model. The sweep of a task saves one when it finishes: `status` shows how far it is"
        )
    classes = examples.by_class(arguments.examples.expanduser())
    images = examples.files(path.expanduser() for path in arguments.images)
    # Only now, since torch takes seconds to import.
    from trainables.pretrained import Winner

    winner = Winner(model / "data/winner", import_path=str(model / "code"))
    if not winner.reads_images:
        raise Refusal(f"the model in {given} takes arrays, not images. A task takes images if it defines read_image()")
    rows = [dict(zip(classes, row, strict=True)) for row in winner.distances(images, classes).tolist()]
    found = [
        {"image": image, "label": min(row, key=row.__getitem__), "distances": row}
        for image, row in zip(images, rows, strict=True)
    ]
    print(
        json.dumps(found, indent=2) if arguments.json else "\n".join(f"{one['image']}\t{one['label']}" for one in found)
    )
