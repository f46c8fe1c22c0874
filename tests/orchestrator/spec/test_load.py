import json
import resource
import subprocess
import sys

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from orchestrator.errors import Refusal
from orchestrator.lifecycle.placement import place
from orchestrator.slurm import scripts
from orchestrator.spec import units
from orchestrator.spec.json_schema import json_schema
from orchestrator.spec.load import load
from orchestrator.store.folder import Folder
from tests.support.sweeps import ROOT
from trainables.engine.registry import load_task

CLEAN = """\
trainable: xor
trials: 8
space:
  penalty: [none, uniform]
  lambda1: {low: 1e-4, high: 0.1, log: true}
  lambda2: {low: 1e-4, high: 0.1, log: true}
settings:
  epochs: 10
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("specs") / "spec.yaml"

    def read(text, *overrides):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path, overrides)

    return read


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace("1e-4", form) for form in ("1E-4", "1.0e-4", "0.0001", ".0001", "'1e-4'")),
        *(CLEAN.replace("none", form) for form in ("None", "NONE", "off", "null", "~", "false")),
        CLEAN.replace("uniform", "Uniform").replace("xor", "XOR").replace("true", "yes"),
        CLEAN.replace("epochs: 10", "epochs: 1e1"),
        CLEAN.replace("\n", "  \r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "---\n# λ\n" + CLEAN + "include:\nresources:\n",
        CLEAN.replace("lambda1: ", "lambda1: &range ").replace(
            "lambda2: {low: 1e-4, high: 0.1, log: true}", "lambda2: *range"
        ),
        "x-base: &base {epochs: 3}\n" + CLEAN + "  <<: *base\n",
    ],
)
def test_a_spec_as_people_write_it_is_the_clean_one(text, read):
    assert read(text).spec == read(CLEAN).spec


@pytest.mark.parametrize(
    ("text", "minutes"), [("12:00:00", 720), ("04:00:00", 240), ("1-00:00:00", 1440), ("90", 90), ("2h", 120)]
)
@pytest.mark.parametrize("quote", ["", '"'])
def test_time_limits(text, minutes, quote, read):
    assert read(f"{CLEAN}slurm: {{time: {quote}{text}{quote}, account: 007}}").spec.slurm.time == minutes
    assert read(CLEAN, f"slurm.time={text}", "slurm.account=007").spec.slurm.model_dump(
        include={"time", "account"}
    ) == {"time": minutes, "account": "007"}


@given(st.integers(0, 30), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_every_form_of_a_duration_agrees(days, hours, minutes, seconds):
    forms = (
        f"{days}-{hours:02}:{minutes:02}:{seconds:02}",
        f"{days * 24 + hours}:{minutes}:{seconds}",
        f"{days}d {hours}h{minutes}min {seconds} s",
    )
    assert [units.minutes(form) for form in forms] == pytest.approx(
        [days * 1440 + hours * 60 + minutes + seconds / 60] * 3
    )


@given(st.integers(1, 4000))
def test_every_form_of_a_size_agrees(gigabytes):
    forms = f"{gigabytes}G", f"{gigabytes} GB", f"{gigabytes}GiB", f"{gigabytes * 1024}m", gigabytes * 1024
    assert {units.memory(form) for form in forms} == {f"{gigabytes}G"}


def test_every_mistake_is_reported_at_once_with_its_line(read):
    with pytest.raises(Refusal) as refusal:
        read("""\
trainable: xor
trials: 8
trials: 9
samplr: tpe
space:
  lamda1: [1]
  lambda2: {low: 0, high: 1, log: true}
  lr: {low: 2, high: 1}
  penalty: [unifrom]
settings: {lambda1: -1, epochs: true}
slurm: {time: "12:00", mem: 64, partiton: gpu}
""")
    lines = str(refusal.value).splitlines()
    for line, *words in [
        (3, "trials", "twice"), (4, "did you mean sampler"), (6, "did you mean lambda1"), (7, "log range cannot start at 0"),
        (8, "is above high"), (9, "did you mean uniform"), (10, "lambda1", "greater than or equal to 0"), (10, "epochs", "number"),
        (11, "hours or minutes"), (11, "64G"), (11, "did you mean partition"),
    ]:  # fmt: skip
        assert any(f"spec.yaml:{line}: " in text and all(word in text for word in words) for text in lines), words
    assert len(lines) == 11


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["epochs=3"], "write it as settings.epochs"),
        (["trials"], "not an override"),
        (["trials=2000000"], "1000000"),
        (["trials=null"], "trials: is required"),
        (["settings.lr=.nan"], "finite"),
        (["sampler=grid"], "a grid needs a list"),
        (["sampler=grid", "space={seed: {low: 0, high: 9999}, hidden: {low: 1, high: 9999}}"], "limit of 1,000,000"),
        (["trainable=omnilgot"], "did you mean omniglot"),
        (["trainable=nowhere:Task"], "cannot load nowhere:Task"),
        (["trainable=imagenet"], "settings.data: is required"),
        (["trainable=imagenet", "settings.data=/no/such", "settings.image_size=5000"], "1024"),
        (["trainable=omniglot", "settings.data=/no/such place"], "settings.data: /no/such place does not exist"),
        (["slurm.partition=a\nb"], "one line"),
    ],
)
def test_refusals(overrides, message, read):
    with pytest.raises(Refusal, match=message):
        read(CLEAN, *overrides)


def test_overrides_fix_and_free_settings(read):
    plan = read(CLEAN, "settings.lambda1=1e-3", "space.epochs=[2, 4]", "confirm.seeds=2", "pruner=none", "name=a: b #c")
    assert (list(plan.spec.space), plan.spec.settings) == (["penalty", "lambda2", "epochs"], {"lambda1": 0.001})
    assert (plan.spec.confirm.seeds, plan.spec.pruner, plan.spec.name) == (2, None, "a: b #c")


def test_a_path_may_have_a_tilde_and_spaces(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert (
        read(CLEAN, "trainable=toy:Toy", "settings.diary=~/my notes").spec.settings["diary"] == f"{tmp_path}/my notes"
    )


def test_a_site_profile_lies_under_the_spec(read, tmp_path):
    profile = tmp_path / "site.yaml"
    profile.write_text("partition: a\naccount: b\nflags: {x-one: 1, x-two: 2}\n")
    slurm = read(CLEAN, f"slurm.profile={profile}", "slurm.partition=c", "slurm.flags.x-two=null").spec.slurm
    assert (slurm.partition, slurm.account, slurm.flags) == ("c", "b", {"x-one": "1", "x-two": None})
    profile.write_text("\nacount: b\n")
    with pytest.raises(Refusal, match=r"site.yaml:2: slurm.acount"):
        read(CLEAN, f"slurm.profile={profile}")


@pytest.mark.parametrize("profile", sorted(ROOT.glob("deploy/sites/*.yaml")), ids=lambda path: path.stem)
def test_every_example_profile_gives_job_scripts(profile, read, tmp_path):
    plan = read(CLEAN, f"slurm.profile={profile}")
    plan.placement = place(plan, local=False)
    script = scripts.script(plan, Folder(tmp_path), scripts.roles(plan)[-1])
    flags = [line.partition("=")[0] for line in script.splitlines() if line.startswith("#SBATCH")]
    assert f"--partition={plan.spec.slurm.partition}" in script
    assert len(flags) == len(set(flags))


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["low", "high", "log", "step", "lr", "uri", "time", "head", "flags"]), inner, max_size=4
        )
    ),
    max_leaves=8,
)
KEYS = [
    "trainable",
    "trials",
    "pruner",
    "sampler",
    "budget",
    "space",
    "space.lr",
    "space.hidden",
    "space.penalty",
    "settings",
    "settings.penalty",
    "include",
    "confirm",
    "slurm",
    "slurm.flags",
    "slurm.profile",
    "slurm.time",
    "tracking",
    "resources",
    "time_budget",
    "name",
    "objective",
    "command",
    "python",
    "confirm.controls",
    "space.lr.when",
    "seed_as",
]


@settings(max_examples=100)
@given(st.sampled_from(KEYS), VALUES)
def test_any_value_anywhere_is_accepted_or_refused_and_never_crashes(read, key, value):
    try:
        plan = read(CLEAN, f"{key}={json.dumps(value)}")
    except Refusal as refusal:
        assert str(refusal)
    else:
        assert type(plan).model_validate(json.loads(plan.model_dump_json())).spec == plan.spec


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("# " + "x" * 1_000_000, "1 MB"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "100,000 values"),
        ("a: &a [*a]", "32 levels"),
        ("a: " + "[" * 5000 + "]" * 5000, "32 levels"),
    ],
    ids=["size", "aliases", "cycle", "nesting"],
)
def test_limits_are_refused_within_a_cap_on_memory_and_time(text, limit, tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    (tmp_path / "spec.yaml").write_text(text)
    line = [sys.executable, "-m", "orchestrator.sweep", "spec.yaml"]
    done = subprocess.run(line, cwd=tmp_path, preexec_fn=cap, capture_output=True, text=True)
    assert (done.returncode, limit in done.stderr) == (2, True), done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["spec.yaml"]


def test_the_published_schema_is_current_and_accepts_the_shipped_specs():
    schema = json.loads((ROOT / "docs/spec.schema.json").read_text())
    assert schema == json_schema()
    for path in (ROOT / "search_spaces").rglob("*.yaml"):
        jsonschema.validate(YAML(typ="safe").load(path), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"trainable": "xor", "settings": {"lamda1": 1}}, schema)


@pytest.mark.parametrize(
    ("options", "gpus", "flags"),
    [
        ("{gres: 'shard:1'}", 1, ["--gres=shard:1"]),
        ("{layout: single, workers: 2, flags: {gpus: 4}}", 2, ["--gpus=4"]),
        ("{gres: 'lscratch:10', gpus: 2}", 2, ["--gres=gpu:2,lscratch:10"]),
    ],
)
def test_gpus_are_asked_for_once_and_counted_per_node(options, gpus, flags, read, tmp_path):
    plan = read(CLEAN, f"slurm={options}")
    plan.placement = place(plan, local=False)
    script = scripts.script(plan, Folder(tmp_path), scripts.roles(plan)[-1])
    assert ([word for word in script.split() if word.startswith(("--gres", "--gpus"))], plan.placement.node.gpus) == (
        flags,
        gpus,
    )


def test_a_dotted_name_reaches_inside_a_tasks_setting(small_tasks, read):
    settings = json.dumps(small_tasks["imagenet"])
    plan = read(
        CLEAN, "trainable=imagenet", f"settings={settings}", "space.classes.base=[2, 3]", "include=[{classes.base: 3}]"
    )
    classes = load_task("imagenet").settings_type.from_plain(plan.settings(plan.spec.include[0])).classes
    assert (plan.spec.space["classes.base"], classes.base, classes.test) == ([2, 3], 3, 20)
