"""Trains a small GPT-2 on the targets that cache_targets.py stored. The teacher is not needed.

    python examples/train_student.py targets --output student

The last twentieth of the sequences is held out.
"""

import argparse
import math
from pathlib import Path
from typing import Any

import torch
from experiment import positive
from torch.utils.data import DataLoader, Subset
from transformers import GPT2Config, GPT2LMHeadModel

import ksubset.torch as kt


class Student:
    """Two layers of 64 features, and AdamW on a schedule of `steps` that warms up and decays."""

    def __init__(self, vocab_size: int, length: int, steps: int, device: str = "cpu") -> None:
        size = {"n_layer": 2, "n_embd": 64, "n_head": 2, "n_positions": length}
        dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
        self.model = GPT2LMHeadModel(GPT2Config(vocab_size=vocab_size, **size, **dropout)).to(
            device
        )
        self._optimizer = torch.optim.AdamW(self.model.parameters(), 5e-3, (0.9, 0.95), fused=True)
        self._schedule = torch.optim.lr_scheduler.LambdaLR(
            self._optimizer, lambda step: min((step + 1) / 20, 1) * (1 - step / steps)
        )

    def loss(self, tokens: torch.Tensor, targets: Any) -> torch.Tensor:
        """The padding is on the right and has no targets, so no mask is needed."""
        hidden = self.model.transformer(tokens).last_hidden_state
        return kt.linear_distillation_loss(hidden, self.model.lm_head.weight, targets)

    def step(self, loss: torch.Tensor) -> None:
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1)
        self._optimizer.step()
        self._optimizer.zero_grad()
        self._schedule.step()


@torch.no_grad()
def evaluate(student: Student, loader: DataLoader[Any], device: str) -> str:
    with_teacher = with_text = positions = predictions = 0.0
    for tokens, targets, mask in loader:
        tokens, mask = tokens.to(device), mask.to(device)
        logits = student.model(tokens).logits
        with_teacher += kt.distillation_loss(logits, targets.to(device), reduction="sum").item()
        following = tokens[:, 1:, None], torch.ones_like(logits[:, 1:, :1])
        counted = mask[:, 1:]
        with_text += kt.distillation_loss(
            logits[:, :-1], following, mask=counted, reduction="sum"
        ).item()
        positions, predictions = positions + mask.sum().item(), predictions + counted.sum().item()
    perplexity = math.exp(with_text / max(predictions, 1))
    return f"loss {with_teacher / positions:.3f}, perplexity {perplexity:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("store", type=Path)
    parser.add_argument("--epochs", type=positive, default=2)
    parser.add_argument("--batch", type=positive, default=4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", type=Path, help="a new folder for the student")
    args = parser.parse_args()
    if args.output is not None and args.output.exists():
        parser.error(f"{args.output} exists already")
    try:
        store = kt.TargetReader(args.store)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if len(store) < 2:
        parser.error(f"{args.store} must have two sequences or more")

    torch.manual_seed(args.seed)
    cut, collate = len(store) * 19 // 20, store.collate
    training = DataLoader(Subset(store, range(cut)), args.batch, shuffle=True, collate_fn=collate)
    held_out = DataLoader(Subset(store, range(cut, len(store))), args.batch, collate_fn=collate)
    length = max(len(store[number][0]) for number in range(len(store)))
    student = Student(store.vocab_size, length, args.epochs * len(training), args.device)
    print(f"before: {evaluate(student, held_out, args.device)}", flush=True)
    for epoch in range(1, args.epochs + 1):
        for tokens, targets, _ in training:
            student.step(student.loss(tokens.to(args.device), targets.to(args.device)))
        print(f"epoch {epoch}: {evaluate(student, held_out, args.device)}", flush=True)
    if args.output is not None:
        student.model.save_pretrained(args.output)


if __name__ == "__main__":
    main()
