"""Writing a teacher's targets to a folder of shards."""

import errno
import fcntl
import functools
import os
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, TypeVar, cast

import torch
from torch import Tensor

from ksubset import _native
from ksubset._core import checks, seeds
from ksubset._core.checks import AnyPath
from ksubset.torch._core.collectives import rank_and_size
from ksubset.torch._core.tensors import check_floats, indices
from ksubset.torch._distillation.draw import MOST_K, linear_sample_targets, sample_targets
from ksubset.torch._distillation.loss import Targets, checked_mask
from ksubset.torch._distillation.reader import token_difference
from ksubset.torch._distillation.targets import checked_targets, checked_temperature

_MOST_POSITIONS = _native.distillation.most_positions
_APPEND = "TargetWriter.append"
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _in_turn(method: _Method) -> _Method:
    """The store's own calls release the GIL."""

    @functools.wraps(method)
    def locked(self: "TargetWriter", *args: Any, **options: Any) -> Any:
        with self._turn:
            return method(self, *args, **options)

    return cast(_Method, locked)


def _claimed(folder: bytes, rank: int) -> BinaryIO:
    """Holds a lock that ends with the process, and that forked workers do not inherit. With no
    locks on the file system, a second writer fails only when it publishes a shard."""
    file = open(os.path.join(folder, b".lock"), "ab")  # noqa: SIM115
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, rank)
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EAGAIN):
            file.close()
            raise ValueError(
                f"TargetWriter: another process is writing rank {rank} of {os.fsdecode(folder)}; "
                "give each its own rank, and all the same world_size"
            ) from None
    return file


class TargetWriter:
    """Stores sequences of tokens with k targets a position. Use it in a `with` block.

    Each shard appears whole or not at all. A writer counts its sequences from 0, and passes over
    those that are stored already with the same tokens, so a program that was killed can be run
    again. `resume` saves the teacher's work on them too.

    Args:
        path: A folder, which is made if need be.
        vocab_size: The length of the teacher's logits.
        seed: A draw depends on this, on the sequence's number and on the place in it.
        teacher: Its name, so that a store is never continued with another's targets.
        rank, world_size: This process, and how many write. Left out, they are torch.distributed's
            or torchrun's. Give rank r the sequences r, r + world_size and so on, and the store has
            the same sequences and targets in the same order at any count.
        shard_positions: A shard is published once it holds so many, and a kill loses only the rest.
    """

    _writer: Any = None

    def __init__(
        self,
        path: AnyPath,
        k: int,
        vocab_size: int,
        *,
        temperature: float = 1.0,
        seed: int = 0,
        teacher: str = "",
        rank: int | None = None,
        world_size: int | None = None,
        shard_positions: int = 2**18,
    ) -> None:
        name, self._pid = "TargetWriter", os.getpid()
        folder = os.path.abspath(checks.path(name, "path", path))
        self.k = checks.between(name, "k", k, 1, MOST_K)
        self.vocab_size = checks.between(name, "vocab_size", vocab_size, 1, 2**31 - 1)
        self.temperature = checked_temperature(name, temperature)
        self.seed = seeds.word(name, "seed", seed)
        self.rank, self.world_size = rank_and_size(name, rank, "world_size", world_size)
        limit = checks.between(name, "shard_positions", shard_positions, 1, 2**40)
        checks.instance(name, "teacher", teacher, str, "a name")
        os.makedirs(folder, exist_ok=True)
        self._turn, self._claim = threading.RLock(), _claimed(folder, self.rank)
        settings = self.k, self.temperature, self.vocab_size, self.world_size, self.seed, teacher
        self._writer = _native.distillation.Writer(folder, *settings, self.rank, limit)

    @_in_turn
    def resume(self, sequences: Iterable[Any] | None = None) -> int:
        """Moves past this rank's stored sequences, and returns how many there are.

        If given, `sequences` are this rank's tokens from the first on, without padding. It is a
        ValueError if the stored ones are others.
        """
        writer = self._open()
        for number, tokens in zip(
            range(writer.stored()), () if sequences is None else sequences, strict=False
        ):
            if difference := token_difference(writer.tokens(number), tokens):
                raise ValueError(f"TargetWriter.resume: sequences[{number}] {difference}")
        writer.resume()
        return int(writer.next())

    @_in_turn
    def append(
        self,
        tokens: Tensor,
        teacher: Tensor | Targets,
        *,
        mask: Tensor | None = None,
        linear_weight: Tensor | None = None,
        linear_bias: Tensor | None = None,
        softcap: float | None = None,
    ) -> None:
        """Adds a sequence, or a batch of them. After an error in the arguments, none was added.

        Args:
            tokens: (positions,) or (sequences, positions): what the teacher was given.
            teacher: Its logits there, which are sampled; with `linear_weight`, its last hidden
                states, as for `linear_sample_targets`; or targets of your own.
            mask: True or 1 at the positions to keep, such as a padded batch's attention mask.
        """
        writer = self._open()
        tokens = indices(_APPEND, "tokens", tokens, None).cpu()
        if tokens.ndim not in (1, 2) or tokens.shape[-1] > _MOST_POSITIONS:
            rule = f"must have one or two axes, and at most {_MOST_POSITIONS} positions"
            raise checks.wrong_shape(_APPEND, "tokens", tokens.shape, rule)
        mask = torch.ones_like(tokens, dtype=torch.bool) if mask is None else mask
        kept = checked_mask(_APPEND, mask, tokens.shape, None).cpu()
        if linear_weight is None and (linear_bias is not None or softcap is not None):
            raise TypeError(f"{_APPEND}: linear_bias and softcap need linear_weight")
        if isinstance(teacher, Tensor):
            index, weight = self._draw(teacher, kept, linear_weight, linear_bias, softcap)
        elif linear_weight is not None:
            raise checks.wrong_type(_APPEND, "teacher", teacher, "a tensor, with linear_weight")
        else:
            given = checked_targets(_APPEND, teacher, None, self.temperature, self.vocab_size)
            if given[0].shape != (shape := (*tokens.shape, self.k)):
                raise checks.wrong_shape(_APPEND, "targets", given[0].shape, f"must have {shape}")
            index, weight = (x.detach().cpu()[kept] for x in given)
        parts = kept.sum(-1), tokens[kept], index, weight.float()
        writer.append(*(x.cpu().reshape(-1).numpy() for x in parts))

    def _draw(self, teacher: Tensor, kept: Tensor, matrix: Any, bias: Any, softcap: Any) -> Any:
        check_floats(_APPEND, "teacher", teacher)
        if teacher.shape[:-1] != kept.shape:
            rule = f"must have that of tokens, {tuple(kept.shape)}, and one more axis"
            raise checks.wrong_shape(_APPEND, "teacher", teacher.shape, rule)
        rows = torch.atleast_2d(kept)
        own = self._open().next() + torch.arange(len(rows), device="cpu")
        numbers = self.rank + self.world_size * own[:, None]
        positions = (numbers * _MOST_POSITIONS + rows.cumsum(-1) - 1).view(kept.shape)
        if not kept.all():  # What a model gives at padding may be NaN.
            teacher, positions = teacher.detach()[kept.to(teacher.device)], positions[kept]
        draw: Any = {"temperature": self.temperature, "seed": self.seed}
        draw["positions"] = positions.to(teacher.device)
        if matrix is None:
            targets = sample_targets(teacher, self.k, **draw)
        else:
            draw.update(linear_bias=bias, softcap=softcap)
            targets = linear_sample_targets(teacher, matrix, self.k, **draw)
        return checked_targets(_APPEND, targets, None, self.temperature, self.vocab_size)

    @_in_turn
    def flush(self) -> None:
        """Publishes what has been appended, in a shard of any size."""
        self._open().flush(False)

    def close(self) -> None:
        """Publishes the rest, and marks this rank's part as finished."""
        self._end(finished=True)

    def __enter__(self) -> "TargetWriter":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """After an error, what was appended is kept, and the store is left unfinished."""
        self._end(finished=kind is None)

    def __del__(self) -> None:
        if self._writer is not None and os.getpid() == self._pid:
            self._end(finished=False)
            warnings.warn("a TargetWriter was never closed", ResourceWarning, stacklevel=1)

    @_in_turn
    def _end(self, finished: bool) -> None:
        writer, self._writer = self._writer, None
        if writer is not None and os.getpid() == self._pid:
            with self._claim:
                writer.flush(finished)

    def _open(self) -> Any:
        if self._writer is None or os.getpid() != self._pid:
            raise ValueError("TargetWriter: it has been closed, or belongs to another process")
        return self._writer
