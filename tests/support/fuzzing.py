"""Damage valid files at random, and have a runner read each. It must accept or refuse them, and soon."""

import io
import json
import random
import zipfile
from collections import Counter

import lightgbm
import numpy as np
import xgboost
from PIL import Image
from sklearn.ensemble import RandomForestClassifier

from seepage import export_model
from seepage.errors import InputError, SeepageError
from seepage.schemas.datasets import DatasetSpec
from seepage.schemas.models import ModelSpec
from store.settings import Settings
from tests.support.diffusion import Memoriser, export_denoiser, pictures
from tests.support.samples import digits, mlp
from workers.forking import Zygote
from workers.launcher import Launcher
from workers.runner.protocol import InspectDataset, InspectModel, ModelSource

SECONDS = 20
ODD = [None, True, -1, 0, 1, 2**31, 2**63, -(2**40), 1e308, "", "x", "../a", "\0", [], {}, [[]], {"as_int": -7}]
BYTES = [b"\0", b"\xff", b'"', b",", b";", b"\n", b"\r", b"9" * 12, b"-", b"nan", b"\xef\xbb\xbf", b"(", b"e999"]
DATA = ("data.npz", "table.csv", "images.zip")
OWN = (("mlp.pt2", "denoiser.pt2"), (*DATA, "predictions.csv"))
# Other libraries parse these, and only the runner's confinement stands behind them.
NATIVE = ("forest.skops", "xgboost.json", "lightgbm.txt")


def originals(folder):
    x, y = (part[:60] for part in digits())
    flat = x.reshape(60, -1)
    export_model(mlp(), folder / "mlp.pt2", x)
    export_denoiser(Memoriser(pictures(3, 0)), folder / "denoiser.pt2")
    export_model(RandomForestClassifier(2, random_state=0).fit(flat, y), folder / "forest.skops")
    xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(flat, y % 2), 2).save_model(folder / "xgboost.json")
    export_model(
        lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(flat, y % 2), 2),
        folder / "lightgbm.txt",
    )
    np.savez(folder / "data.npz", x=x[:4], y=y[:4], id=np.array(list("abcd")))
    (folder / "table.csv").write_text('Title\n\nid;age;job;label\n1;3,5;"a;b";yes\n2;?;clerk;no\n3;1.200,5;;yes\n')
    (folder / "predictions.csv").write_text("id,prob_a,prob_b\n1,0.2,0.8\n2,0.6,0.4\n")
    with zipfile.ZipFile(folder / "images.zip", "w") as archive:
        archive.writestr("manifest.csv", "path,label,text\n0.png,a,one\n1.png,b,two\n")
        for row, image in enumerate(pictures(2, 0)):
            with archive.open(f"{row}.png", "w") as file:
                Image.fromarray(image.transpose(1, 2, 0)).save(file, "PNG")
    return {file.name: file.read_bytes() for file in sorted(folder.iterdir())}


def damaged(content, draw):
    if content.startswith(b"PK") and draw.random() < 0.9:
        source, target = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
        names = source.namelist()
        victim = draw.choices(names, [20 if name.endswith(".json") else 1 for name in names])[0]
        with zipfile.ZipFile(target, "w") as archive:
            for name in names:
                archive.writestr(name, damaged(source.read(name), draw) if name == victim else source.read(name))
        return target.getvalue()
    if content.startswith(b'{"') and draw.random() < 0.9:
        return json.dumps(_altered(json.loads(content), draw)).encode()
    for _ in range(draw.randint(1, 3)):
        # Headers are at the start, and a zip's directory at the end.
        at = draw.choice([draw.randrange(len(content) + 1), draw.randrange(130), len(content) - draw.randrange(130)])
        content = content[:at] + draw.choice(BYTES) + content[at + draw.choice([0, 1, 1, 4, 10**6]) :]
    return content


def _altered(tree, draw):
    places, parents = [], [tree]
    for parent in parents:
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            places.append((parent, key))
            parents += [parent[key]] if isinstance(parent[key], dict | list) else []
    numbers = [(parent, key) for parent, key in places if type(parent[key]) is int]
    for _ in range(draw.randint(1, 2) if places else 0):
        (parent, key), (other, its) = draw.choice(draw.choice([places, numbers or places])), draw.choice(places)
        parent[key] = json.loads(json.dumps(draw.choice([*ODD, *[other[its]] * 5])))
    return tree


def fuzz(folder, cases, seed=0, native=False):
    """How the cases ended, and the ones that crashed or hung. Half of the project's own are of .pt2 files."""
    (folder / "originals").mkdir()
    files, outcomes, faults = originals(folder / "originals"), Counter(), []
    launcher = Launcher(
        Settings(data_dir=folder, registration_seconds=SECONDS, runner_memory_mb=3000), zygote := Zygote()
    )
    try:
        for case in range(cases):
            draw, path = random.Random(f"{seed} {case}"), folder / str(case) / "upload"
            name = draw.choice(NATIVE if native else OWN[case % 2])
            path.parent.mkdir()
            path.write_bytes(damaged(files[name], draw))
            task = InspectModel(source=ModelSource(spec=ModelSpec(), path=path), sample=None, predictions=None)
            try:
                launcher.ask(InspectDataset(path=path, spec=DatasetSpec()) if name in DATA else task, path.parent)
                outcomes["read"] += 1
            except (SeepageError, OSError) as error:
                if isinstance(error, InputError) and "took longer" not in str(error):
                    outcomes["refused"] += 1
                else:
                    faults.append((case, name, str(error)[:200]))
                    print(*faults[-1], flush=True)
    finally:
        zygote.close()
    return outcomes, faults
