import copy
import io
import pickle
import shutil
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from tests.support.distributed import run_ranks
from tests.support.sweeps import need
from trainables import FeaturePenalty
from trainables.regularization.penalty import Penalty
from trainables.regularization.targets import Criterion
from trainables.regularization.variants import LAMBDAS_USED
from trainables.settings import Settings

VARIANTS = list(LAMBDAS_USED)
#: Each kind of target: the number of outputs, `loss`, how to draw them for a shape, and the link function.
TARGETS = {
    "classes": (3, None, lambda shape: torch.randint(3, shape), "softmax"),
    "int32 classes": (3, "cross_entropy", lambda shape: torch.randint(3, shape).int(), "softmax"),
    "padded": (3, None, lambda shape: torch.randint(3, shape).where(torch.rand(shape) < 0.6, -100), "softmax"),
    "soft labels": (3, "cross_entropy", lambda shape: torch.randn(*shape, 3).softmax(-1), "softmax"),
    "several labels": (3, "binary_cross_entropy", lambda shape: torch.randint(2, (*shape, 3)), "sigmoid"),
    "one logit": (1, None, lambda shape: torch.randint(2, shape), "sigmoid"),
    "one logit, booleans": (1, None, lambda shape: torch.rand(shape) < 0.5, "sigmoid"),
    "one logit, floats": (1, "binary_cross_entropy", lambda shape: torch.randint(2, shape).float(), "sigmoid"),
    "values": (3, None, lambda shape: torch.randn(*shape, 3) - 5, "identity"),
    "flat values": (1, None, lambda shape: torch.randn(shape) - 5, "identity"),
    "a column of values": (1, None, lambda shape: torch.randn(*shape, 1) - 5, "identity"),
    "counts": (1, "squared_error", lambda shape: torch.randint(9, shape), "identity"),
}
LINKS = {"softmax": lambda row: row.exp() / row.exp().sum(), "sigmoid": torch.sigmoid, "identity": lambda row: row}


def mlp(width=3, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, width))


def batch(seed=0, examples=8):
    random = torch.Generator().manual_seed(seed)
    return torch.randn(examples, 4, generator=random), torch.randint(3, (examples,), generator=random)


def formula(model, variant, inputs, targets, link="softmax"):
    """The penalty at λ₁ = 0.3 and λ₂ = 0.7, one example at a time."""
    weight, bias = model[2].parameters()
    inputs, each = inputs.reshape(-1, 4), []
    for example, target in zip(inputs, targets.reshape(len(inputs), -1), strict=True):
        if target[0] == -100:
            continue
        features = model[1](model[0](example))
        truth = torch.eye(len(weight))[target[0]] if len(target) < len(weight) else target.to(weight.dtype)
        error = ((LINKS[link](weight @ features + bias) - truth) ** 2).sum()
        alpha = {"none": 0, "decay": 0, "uniform": 1, "sgm": error, "weighted": error.detach()}[variant]
        each.append(alpha * (features @ features))
    return 0.3 * sum(each) / max(1, len(each)) + (0 if variant in ("none", "sgm") else 0.7) * (weight**2).sum()


def assert_same(found, expected, model, **tolerance):
    """In value and in gradient."""
    gradients = [torch.autograd.grad(v, list(model.parameters()), materialize_grads=True) for v in (found, expected)]
    torch.testing.assert_close((found, gradients[0]), (expected, gradients[1]), **tolerance)


@pytest.mark.parametrize("kind", TARGETS)
@given(st.integers(0, 10**6), st.sampled_from(VARIANTS), st.sampled_from([(), (1,), (3,), (2, 3)]), st.booleans())
def test_each_variant_is_its_formula(kind, seed, variant, shape, flattened):
    width, loss, draw, link = TARGETS[kind]
    model = mlp(width, seed).double()
    penalty = FeaturePenalty(model[2], variant, lambda1=0.3, lambda2=0.7, loss=loss)
    inputs, targets = torch.randn(*shape, 4).double(), draw(shape)
    outputs = model(inputs).reshape(-1, width).squeeze(-1) if flattened else model(inputs)
    assert_same(penalty(outputs, targets), formula(model, variant, inputs, targets, link), model)


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_balance_has_the_terms_of_our_own_loop(variant):
    model, (inputs, targets) = mlp(), batch()
    penalty = FeaturePenalty(model[2], variant, lambda1=0.3, lambda2=0.7)
    penalty(model(inputs), targets)
    members = [Settings(penalty=variant, lambda1=0.3, lambda2=0.7)]
    ours = Penalty.of(Penalty.strengths(members, model[2].weight)[0], members)
    feature, weight = ours.terms(model[:2](inputs), model(inputs), targets, model[2].weight, Criterion())
    expected = {"balance/feature_term": feature.item(), "balance/weight_term": weight.item()}
    if all(expected.values()):
        expected["balance/ratio"] = (feature / weight).item()
    assert penalty.balance() == pytest.approx({name: value for name, value in expected.items() if value})


def test_training_brings_the_ratio_to_one():
    torch.manual_seed(0)
    model, (inputs, targets) = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3)), batch(examples=32)
    penalty, optimizer = FeaturePenalty(model[2], "uniform", 0.05, 0.05), torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(1500):
        outputs = model(inputs)
        optimizer.zero_grad()
        (nn.functional.cross_entropy(outputs, targets) + penalty(outputs, targets)).backward()
        optimizer.step()
    assert penalty.balance()["balance/ratio"] == pytest.approx(1, abs=0.03)


def test_padding_adds_nothing_even_where_it_is_not_a_number():
    head = nn.Linear(2, 3)
    penalty = FeaturePenalty(head, "sgm", 0.3, ignore_index=255)
    features = torch.tensor([[1.0, 2.0], [torch.nan, torch.inf]])
    alone = penalty(head(features[:1]), torch.tensor([1]))
    torch.testing.assert_close(penalty(head(features), torch.tensor([1, 255], dtype=torch.uint8)), alone)
    assert penalty(head(features), torch.tensor([255, 255])) == 0


@pytest.mark.parametrize("variant", ["uniform", "sgm"])
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("autocast", [True, False])
def test_sixteen_bits_neither_overflow_nor_lose_a_small_lambda(variant, half, autocast):
    model = nn.Sequential(nn.Linear(1, 512, bias=False), nn.Linear(512, 2, bias=False))
    nn.init.constant_(model[0].weight, 512)
    nn.init.constant_(model[1].weight, 2**-13)
    inputs = torch.ones(4, 1)
    if not autocast:
        model, inputs = model.to(half), inputs.to(half)
    penalty = FeaturePenalty(model[1], variant, lambda1=1e-9, lambda2=1e-9)
    with torch.autocast("cpu", half, enabled=autocast):
        found = penalty(model(inputs), torch.zeros(4).long())
    assert found.dtype == torch.float32
    balance = penalty.balance()
    assert balance["balance/feature_term"] == pytest.approx(1e-9 * 512**3 * (0.5 if variant == "sgm" else 1))
    if variant == "uniform":
        assert balance["balance/weight_term"] == pytest.approx(1e-9 * 1024 * 2**-26, abs=0, rel=1e-6)
    (found * 2**16).backward()
    assert ((model[0].weight.grad > 0) & model[0].weight.grad.isfinite()).all()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_an_evaluation_in_mid_step_has_its_own_penalty_and_leaves_the_steps_alone(mode):
    model, (inputs, targets), (held_out, answers) = mlp(), batch(0), batch(1)
    penalty = FeaturePenalty(model[2], "sgm", 0.3)
    outputs = model(inputs)
    with mode():
        torch.testing.assert_close(penalty(model(held_out), answers), formula(model, "sgm", held_out, answers))
        model(held_out)
    assert_same(penalty(outputs, targets), formula(model, "sgm", inputs, targets), model)


def pickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("clone", [copy.deepcopy, pickled])
def test_a_copy_made_in_mid_step_does_not_feed_the_penalty(clone):
    model, (inputs, targets) = mlp(), batch()
    penalty = FeaturePenalty(model[2], "uniform", 0.3, 0.7)
    outputs = model(inputs)
    twin = clone(model)
    assert torch.equal(twin(inputs), outputs)
    twin(batch(1)[0])
    assert_same(penalty(outputs, targets), formula(model, "uniform", inputs, targets), model)


@pytest.mark.parametrize("clone", [copy.deepcopy, pickled])
def test_a_module_that_holds_its_penalty_is_copied_with_one_that_works(clone):
    model, (inputs, targets) = mlp(), batch()
    model.penalty = FeaturePenalty(model[2], "weighted", 0.3, 0.7)
    model.penalty(model(inputs), targets)
    twin = clone(model)
    assert list(twin.state_dict()) == list(mlp().state_dict())
    assert_same(twin.penalty(twin(inputs), targets), formula(twin, "weighted", inputs, targets), twin)


def test_a_saved_model_does_not_need_this_package_and_remove_allows_export():
    model, file = mlp(), io.BytesIO()
    penalty = FeaturePenalty(model[2])
    model(batch()[0])
    torch.save(model, file)
    assert b"trainables" not in file.getvalue()
    penalty.remove()
    model(batch()[0])
    with pytest.raises(RuntimeError, match="has not run"):
        penalty(torch.zeros(8, 3), batch()[1])
    assert torch.equal(torch.export.export(model, batch()[:1]).module()(batch()[0]), model(batch()[0]))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("whole_step", [False, True])
def test_compiled_it_is_one_graph_that_is_compiled_once(variant, whole_step):
    torch.compiler.reset()
    model, graphs = mlp(), []
    penalty = FeaturePenalty(model[2], variant, 0.3, 0.7)

    def backend(graph, _):
        graphs.append(graph)
        return graph

    forward = model if whole_step else torch.compile(model, backend=backend, fullgraph=True)

    def step(inputs, targets):
        return penalty(forward(inputs), targets)

    step = torch.compile(step, backend=backend, fullgraph=True) if whole_step else step
    for seed in range(3):
        inputs, targets = batch(seed)
        found = step(inputs, targets)
        terms_only = [value for name, value in penalty.balance().items() if name != "balance/ratio"]
        assert sum(terms_only) == pytest.approx(found.item())
        assert_same(found, formula(model, variant, inputs, targets), model)
    assert len(graphs) == 1


@pytest.mark.slow
def test_inductor_gives_the_formula_beside_a_compiled_copy():
    need(shutil.which("g++"), "a C++ compiler")
    torch.compiler.reset()
    model, (inputs, targets) = mlp(), batch()
    penalty = FeaturePenalty(model[2], "sgm", 0.3)
    outputs = torch.compile(model)(inputs)
    torch.compile(copy.deepcopy(model))(batch(1)[0])
    assert_same(penalty(outputs, targets), formula(model, "sgm", inputs, targets), model)


RANK = """
import sys, torch
from tests.trainables.test_feature_penalty import FeaturePenalty, VARIANTS, batch, mlp

rank, folder = int(sys.argv[1]), sys.argv[2]
torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
weights = {}
for variant in VARIANTS:
    model = mlp()
    shared = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=variant == "weighted")
    penalty, optimizer = FeaturePenalty(model[2], variant, 0.3, 0.7), torch.optim.SGD(model.parameters(), 0.1)
    shared = torch.compile(shared, backend="aot_eager") if variant == "sgm" else shared
    for seed in range(3):
        inputs, targets = (values.chunk(2)[rank] for values in batch(seed))
        outputs = shared(inputs)
        optimizer.zero_grad()
        (torch.nn.functional.cross_entropy(outputs, targets) + penalty(outputs, targets)).backward()
        optimizer.step()
        if rank == 0:
            penalty.balance()
    weights[variant] = model.state_dict()
torch.save(weights, f"{folder}/{rank}.pt")
torch.distributed.destroy_process_group()
"""


def test_two_processes_train_as_one_does_on_the_whole_batch(tmp_path):
    run_ranks(RANK, tmp_path)
    for variant in VARIANTS:
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for inputs, targets in map(batch, range(3)):
            optimizer.zero_grad()
            (nn.functional.cross_entropy(model(inputs), targets) + formula(model, variant, inputs, targets)).backward()
            optimizer.step()
        for rank in range(2):
            torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt")[variant], model.state_dict())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"head": mlp()}, "last nn.Linear, such as model.fc, not a Sequential"),
        ({"variant": "unifrom"}, "none, decay, sgm, uniform, weighted, not 'unifrom'"),
        ({"lambda1": -1}, "lambda1 must be"),
        ({"lambda1": "1e-4"}, "not '1e-4'"),
        ({"lambda2": float("nan")}, "lambda2 must be"),
        ({"loss": "mse"}, "squared_error, not 'mse'"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        FeaturePenalty(**{"head": nn.Linear(2, 2)} | arguments)


@pytest.mark.parametrize(
    ("width", "loss", "targets", "message"),
    [
        (3, None, torch.zeros(8), "do not fit"),
        (3, None, torch.zeros(3, 8), "do not fit"),
        (3, None, torch.zeros(1).long(), "do not fit"),
        (1, None, torch.zeros(8, 8), "do not fit"),
        (3, "squared_error", torch.zeros(8).long(), "do not fit"),
        (3, None, torch.full((8, 3), 1 / 3), "loss='cross_entropy'"),
        (3, None, torch.ones(8, 3).long(), "needs to know"),
        (1, None, torch.ones(8), "needs to know"),
        (1, None, torch.arange(8), "needs to know"),
        (1, "cross_entropy", torch.ones(8), "always 1"),
    ],
)
def test_targets_that_do_not_fit_or_could_mean_two_things_are_refused(width, loss, targets, message):
    model = mlp(width)
    penalty = FeaturePenalty(model[2], "sgm", loss=loss)
    with pytest.raises(ValueError, match=message):
        penalty(model(batch()[0]), targets)


def test_outputs_must_be_those_of_the_latest_pass():
    model, (inputs, targets) = mlp(), batch()
    penalty = FeaturePenalty(model[2])
    with pytest.raises(RuntimeError, match="no balance yet"):
        penalty.balance()
    with pytest.raises(RuntimeError, match="has not run"):
        penalty(torch.zeros(8, 3), targets)
    with pytest.raises(TypeError, match="not dict"):
        penalty({"logits": model(inputs)}, targets)
    for changed in (lambda outputs: outputs[:-1], torch.t):
        with pytest.raises(ValueError, match=r"have shape \(8, 3\)"):
            penalty(changed(model(inputs)), targets)
    first, second = model(inputs), model(-inputs)
    with pytest.raises(RuntimeError, match="once after each forward pass"):
        penalty(first, targets) + penalty(second, targets)


def test_the_package_loads_no_torch_and_the_penalty_nothing_of_the_sweep():
    program = """
import sys, trainables
assert "torch" not in sys.modules and not hasattr(trainables, "Penalty")
from trainables import FeaturePenalty
assert not {"ray", "mlflow", "optuna", "orchestrator", "torchvision"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
