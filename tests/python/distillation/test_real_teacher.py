"""GPT-2 as the teacher and distilgpt2 as the student. Run with -s for the figures."""

import subprocess
import sys

import pytest
import torch

import ksubset.torch as kt
import oracle
from teachers import capped_chances, dense_of

pytestmark = pytest.mark.gpt2

PAGE = oracle.ROOT / "tests" / "python" / "loss" / "page.txt"


@pytest.fixture(scope="module")
def page():
    """The tokens, and the teacher's and the student's logits."""
    import transformers

    names = "openai-community/gpt2", "distilbert/distilgpt2"
    tokens = torch.tensor(
        transformers.AutoTokenizer.from_pretrained(names[0]).encode(PAGE.read_text())
    )
    with torch.no_grad():
        models = map(transformers.AutoModelForCausalLM.from_pretrained, names)
        return tokens, *(model(tokens[None]).logits[0] for model in models)


def test_weights_sum_to_1_and_the_mean_gradient_is_the_dense_one(page):
    """The squared error of a mean of unbiased draws is their variance over their count."""
    teacher, student, draws = page[1][::4], page[2][::4].clone().requires_grad_(), 1000
    dense = student.detach().softmax(-1) - teacher.softmax(-1)
    for seed in range(draws):
        targets = kt.sample_targets(teacher, 16, seed=seed)
        assert (targets.weight.sum(-1) - 1).abs().max() < 1e-6
        kt.distillation_loss(student, targets, reduction="sum").backward()
    p = teacher.double().softmax(-1)
    variance = (p.square() * (1 / capped_chances(p, 16) - 1)).sum(-1)
    expected = variance / draws
    errors = (student.grad / draws - dense).square().sum(-1)
    score = (errors - expected).mean() / (errors - expected).std() * len(errors) ** 0.5
    ratio = errors.sum() / expected.sum()
    values, index = teacher.topk(16)
    largest = (
        dense_of((index, values.softmax(-1)), p.shape[1]) - p
    ).square().sum() / expected.sum()
    print(f"over the expected: {ratio:.3f}, {score:.1f} standard errors off; top-k {largest:.0f}")
    assert score.abs() < 4
    assert ratio < 1.2 < largest / 100


@pytest.mark.parametrize("k", [8, 16, 32, 64])
def test_less_variance_than_with_replacement_at_as_many_distinct_tokens(page, k):
    teacher, student = page[1][::2], page[2][::2]
    p = teacher.double().softmax(-1)
    errors = [
        (dense_of(kt.sample_targets(teacher, k), p.shape[1]) - p).square().sum() for _ in range(4)
    ]
    draws, misses = k, torch.log1p(-p.float())
    while -(draws * misses).expm1().sum(-1).mean() < k:
        draws += 1 + k // 32
    theirs = (p * (1 - p)).sum() / draws
    norm = (student.softmax(-1) - p).square().sum()
    values, index = teacher.topk(k)
    largest = (dense_of((index, values.softmax(-1)), p.shape[1]) - p).square().sum()
    ours = torch.stack(errors).mean()
    print(
        f"k = {k}: {ours / norm:.3f}; {draws} draws {theirs / norm:.3f}; top-k {largest / norm:.3f}"
    )
    assert ours < 0.9 * theirs


@pytest.mark.parametrize("k", [16, 32])
def test_a_store_takes_at_most_3k_bytes_a_position_and_adds_no_bias(page, k, tmp_path):
    tokens, teacher, student = page
    targets = kt.sample_targets(teacher, k)
    with kt.TargetWriter(tmp_path, k, teacher.shape[1]) as writer:
        for rows in torch.arange(len(tokens)).split(128):
            writer.append(tokens[rows], targets[rows])
    size = sum(file.stat().st_size for file in tmp_path.iterdir()) / len(tokens)
    stored = torch.cat([own.weight for _, own in kt.TargetReader(tmp_path)])
    rounding = (stored - targets.weight).square().sum()
    rounding /= (student.softmax(-1) - teacher.softmax(-1)).square().sum()
    print(f"k = {k}: {size:.1f} bytes; rounding's squared error over the gradient's {rounding:.1e}")
    assert size <= 3 * k
    assert rounding < 1e-6


def test_the_two_commands_train_a_student(tmp_path):
    def run(script, *words):
        command = [sys.executable, oracle.ROOT / "examples" / script, *words]
        return subprocess.check_output(command, text=True).splitlines()

    run("cache_targets.py", PAGE, tmp_path, "--length", "16")
    before, *_, after = (
        float(line.split()[-1]) for line in run("train_student.py", tmp_path, "--epochs", "5")
    )
    assert after < before / 5
