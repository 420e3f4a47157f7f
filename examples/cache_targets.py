"""Stores a teacher's sparse targets for a text file. train_student.py learns from them.

    pip install transformers
    python examples/cache_targets.py BOOK.txt targets

Run it again after an interruption, and it goes on. Under torchrun the processes share the text.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
from experiment import positive
from transformers import AutoModelForCausalLM, AutoTokenizer

import ksubset.torch as kt

TEACHER = "openai-community/gpt2"


def text_windows(path: Path, model: str, length: int) -> tuple[torch.Tensor, ...]:
    """The text's tokens in runs of `length`, of which the last may be shorter."""
    text = path.read_text(encoding="utf-8-sig")
    tokens = AutoTokenizer.from_pretrained(model).encode(text, verbose=False)
    if not tokens:
        raise ValueError("it has no text")
    return tuple(torch.tensor(tokens).split(length))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text", type=Path)
    parser.add_argument("store", type=Path)
    parser.add_argument("--model", default=TEACHER)
    parser.add_argument("-k", type=positive, default=16)
    parser.add_argument("--length", type=positive, default=128, help="tokens in a sequence")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    try:
        windows = text_windows(args.text, args.model, args.length)
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {args.text}: {error}")

    teacher = AutoModelForCausalLM.from_pretrained(args.model).to(args.device).eval()
    vocab_size = teacher.config.vocab_size
    options: Any = {"teacher": args.model, "shard_positions": 2**14}
    with kt.TargetWriter(args.store, args.k, vocab_size, **options) as writer:
        own = windows[writer.rank :: writer.world_size]
        stored = writer.resume(own)
        for number, tokens in enumerate(own[stored:], stored + 1):
            with torch.no_grad():
                writer.append(tokens, teacher(tokens[None].to(args.device)).logits[0])
            if number % 32 == 0 or number == len(own):
                print(f"{number} of {len(own)} sequences", file=sys.stderr)


if __name__ == "__main__":
    main()
