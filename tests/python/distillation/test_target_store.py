"""TargetWriter, TargetReader and `ksubset inspect`."""

import ctypes
import json
import os
import pickle
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.numpy
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

import ksubset.torch as kt
import oracle
from teachers import dense_of

VOCABULARY = 700
RELEASED = oracle.ROOT / "tests" / "data" / "targets-1"


def sequence(number):
    """Its tokens, and a teacher's logits."""
    generator = torch.Generator().manual_seed(number)
    tokens = torch.randint(VOCABULARY, (3 + number % 5,), generator=generator)
    return tokens, 3 * torch.randn(len(tokens), VOCABULARY, generator=generator)


def write(path, numbers, **options):
    with kt.TargetWriter(path, 8, VOCABULARY, **{"shard_positions": 12, **options}) as writer:
        for number in numbers:
            writer.append(*sequence(number))
    return path


def contents(path, **options):
    items = kt.TargetReader(path, **options)
    return [(tokens.tolist(), *(x.tolist() for x in targets)) for tokens, targets in items]


def shards(path):
    return sorted(path.glob("*.safetensors"))


def test_what_is_read_is_what_was_written(tmp_path):
    tokens, logits = torch.randint(VOCABULARY, (50, 40)), 4 * torch.randn(50, 40, VOCABULARY)
    logits[0, 0] = logits[0, 1, 3:] = -torch.inf
    logits[0, 2, 5] = 70
    written = kt.sample_targets(logits, 8, temperature=1.5)
    with kt.TargetWriter(tmp_path, 8, VOCABULARY, temperature=1.5, shard_positions=300) as writer:
        writer.append(tokens, written)
    reader = kt.TargetReader(tmp_path, tokens=tokens)
    found, targets, mask = reader.collate(list(reader))
    assert torch.equal(found, tokens)
    assert mask.all()
    assert torch.equal(targets.index, written.index)
    assert (targets.temperature, targets.vocab_size) == (1.5, VOCABULARY)
    assert_close(targets.weight, written.weight, rtol=2**-11, atol=0)
    assert_close(targets.weight.sum(-1), written.weight.sum(-1))
    errors = (targets.weight / written.weight - 1)[1:].mean(-1)
    assert errors.mean().abs() < 5 * errors.std() / errors.numel() ** 0.5
    assert all(
        set(safetensors.numpy.load_file(file)) == {"records", "table"} for file in shards(tmp_path)
    )


def test_targets_of_ones_own_keep_their_sums(tmp_path):
    index, weight = (
        torch.tensor([[9, 2, 9], [5, -1, 4]]),
        torch.tensor([[0.25, 0.125, 0.25], [0.5, 1, 0]]),
    )
    with kt.TargetWriter(tmp_path, 3, 10) as writer:
        writer.append(torch.tensor([1, 2]), (index, weight))
        writer.append(torch.tensor([], dtype=torch.int64), (index[:0], weight[:0]))
    assert contents(tmp_path) == [
        ([1, 2], [[2, 9, -1], [5, -1, -1]], [[0.125, 0.5, 0], [0.5, 0, 0]]),
        ([], [], []),
    ]


def test_batches_padding_ranks_and_features_change_nothing(tmp_path):
    expected = contents(write(tmp_path / "plain", range(11)))
    for rank in (2, 0, 1):
        write(tmp_path / "ranks", range(rank, 11, 3), rank=rank, world_size=3)
    assert contents(tmp_path / "ranks") == expected
    tokens, logits = torch.full((11, 7), -100), torch.full((11, 7, VOCABULARY), torch.nan)
    for number in range(11):  # padded on the left
        own = sequence(number)
        tokens[number, -len(own[0]) :], logits[number, -len(own[0]) :] = own
    for name, head in [("padded", None), ("features", torch.eye(VOCABULARY))]:
        with kt.TargetWriter(tmp_path / name, 8, VOCABULARY) as writer:
            for rows in (slice(4), slice(4, 11)):
                writer.append(
                    tokens[rows], logits[rows], mask=(tokens[rows] >= 0).long(), linear_weight=head
                )
        assert contents(tmp_path / name) == expected
    assert contents(write(tmp_path / "other", range(11), seed=1)) != expected


def write_on_rank(group, path):
    write(
        path,
        range(torch.distributed.get_rank(group), 9, 2),
        rank=torch.distributed.get_rank(group),
        world_size=2,
    )


def test_two_processes_write_at_once(ranks, tmp_path):
    ranks.run(write_on_rank, tmp_path / "two")
    assert contents(tmp_path / "two") == contents(write(tmp_path / "one", range(9)))


def test_a_second_writer_of_one_rank_replaces_nothing(tmp_path):
    late = kt.TargetWriter(tmp_path, 8, VOCABULARY)
    late.append(*sequence(5))
    expected = contents(write(tmp_path, [0]))
    with pytest.raises(ValueError, match="another writer of rank 0"):
        late.close()
    assert contents(tmp_path) == expected


def open_on_rank(group, path):
    """Both take rank 0."""
    try:
        with kt.TargetWriter(path, 8, VOCABULARY, world_size=1):
            torch.distributed.barrier(group)
    except ValueError as error:
        torch.distributed.barrier(group)
        return "another process is writing rank 0" in str(error)


def test_a_second_process_of_one_rank_is_refused_at_once(ranks, tmp_path):
    assert set(ranks.run(open_on_rank, tmp_path)) == {None, True}


def test_threads_take_turns(tmp_path):
    writer = kt.TargetWriter(tmp_path, 8, VOCABULARY, shard_positions=200)
    with writer, ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda number: writer.append(*sequence(number)), range(300)))
    assert sorted(own[0] for own in contents(tmp_path)) == sorted(
        sequence(i)[0].tolist() for i in range(300)
    )


def test_a_store_is_unfinished_while_it_is_extended(tmp_path):
    with kt.TargetWriter(write(tmp_path, range(2)), 8, VOCABULARY) as writer:
        writer.append(*sequence(writer.resume()))
        with pytest.raises(ValueError, match="has not finished"):
            kt.TargetReader(tmp_path)
    assert len(contents(tmp_path)) == 3


def test_a_full_disk_stores_nothing_twice(tmp_path):
    batch = torch.ones(12, 9, dtype=torch.int64), torch.randn(12, 9, VOCABULARY)
    writer, limits = (
        kt.TargetWriter(tmp_path, 8, VOCABULARY),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (1500, limits[1]))
    try:
        with pytest.raises(OSError, match="File too large"):
            writer.append(*batch)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    with pytest.raises(ValueError, match="open the store again"), writer:
        writer.append(*batch)
    with kt.TargetWriter(tmp_path, 8, VOCABULARY) as writer:
        writer.append(*batch)
    assert len(contents(tmp_path)) == 12


def test_running_again_stores_nothing_twice(tmp_path):
    expected = contents(write(tmp_path / "whole", range(9)))
    path = write(tmp_path / "parts", range(4))
    assert contents(write(path, range(6))) == expected[:6]
    with kt.TargetWriter(path, 8, VOCABULARY) as writer:
        with pytest.raises(ValueError, match=r"sequence 0: .* other tokens.* resume\(\)"):
            writer.append(*sequence(6))
        with pytest.raises(ValueError, match=r"sequences\[1\] has shape \(5,\)"):
            writer.resume([sequence(0)[0], sequence(2)[0]])
        for number in range(writer.resume(sequence(i)[0] for i in range(9)), 9):
            writer.append(*sequence(number))
    before = shards(path)
    assert contents(write(path, range(9))) == expected
    assert shards(path) == before


def test_an_error_keeps_what_came_before_it(tmp_path):
    def job():
        with kt.TargetWriter(tmp_path, 8, VOCABULARY) as writer:
            writer.append(*sequence(0))
            writer.append(torch.tensor([[1], [VOCABULARY]]), torch.zeros(2, 1, VOCABULARY))

    with pytest.raises(ValueError, match="sequence 2: the token at position 0 is 700"):
        job()
    with pytest.raises(ValueError, match="rank 0 has not finished"):
        kt.TargetReader(tmp_path)
    assert len(kt.TargetReader(tmp_path, partial=True)) == 1


def test_a_writer_that_is_killed_at_random_loses_no_finished_shard(tmp_path):
    path, moments, seen, kills = tmp_path / "killed", random.Random(0), {}, 0
    while True:
        if (child := os.fork()) == 0:
            try:
                torch.set_num_threads(1)
                with kt.TargetWriter(path, 8, VOCABULARY, shard_positions=12) as writer:
                    for number in range(writer.resume(), 400):
                        writer.append(*sequence(number))
                    while kills < 10:
                        signal.pause()
            finally:
                os._exit(0)
        time.sleep(moments.uniform(0, 0.02) * 1.1**kills)
        os.kill(child, signal.SIGKILL)
        killed = os.waitpid(child, 0)[1] != 0
        now = {file.name: file.read_bytes() for file in shards(path)}
        assert seen.items() <= now.items()
        if now:
            contents(path, partial=True)
        seen, kills = now, kills + 1
        if not killed:
            break
    assert contents(path) == contents(write(tmp_path / "whole", range(400)))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_loader_with_workers(context, tmp_path):
    reader = kt.TargetReader(write(tmp_path, range(7)))
    options = {"num_workers": 1, "multiprocessing_context": context}
    (tokens, targets, mask), _ = DataLoader(reader, 4, collate_fn=reader.collate, **options)
    assert mask.sum(-1).tolist() == [3, 4, 5, 6]
    assert tokens[1].tolist() == [*sequence(1)[0].tolist(), 0, 0]
    assert_close(dense_of(targets, VOCABULARY).sum(-1).float(), mask.float())
    logits = torch.randn(4, 6, VOCABULARY)
    assert kt.distillation_loss(logits, targets) == kt.distillation_loss(logits, targets, mask=mask)
    with pytest.raises(ValueError, match=r"drawn at temperature 1\.0"):
        kt.distillation_loss(logits, targets, temperature=2)


def test_a_copy_of_a_reader_sees_the_store_as_it_was(tmp_path):
    write(tmp_path, [1, 3], rank=1, world_size=2)
    stored = pickle.dumps(kt.TargetReader(tmp_path, partial=True))
    write(tmp_path, [0, 2], rank=0, world_size=2)
    assert [len(tokens) for tokens, _ in pickle.loads(stored)] == [4, 6]


def test_other_tokens_and_settings_are_refused(tmp_path):
    own = [sequence(number)[0].tolist() for number in range(3)]
    own[2][1] += 1
    reader = kt.TargetReader(write(tmp_path, range(3)), tokens=own)
    assert reader[1][0].tolist() == own[1]
    with pytest.raises(ValueError, match=r"tokens\[2\] has \d+ at position 1"):
        reader[-1]
    with pytest.raises(ValueError, match="tokens has 2 sequences"):
        kt.TargetReader(tmp_path, tokens=own[:2])
    for name, value in [
        ("k", 9),
        ("vocab_size", 701),
        ("temperature", 2.0),
        ("world_size", 2),
        ("seed", 1),
    ]:
        with pytest.raises(ValueError, match=f"has {name} .*, but this writer has {value}"):
            kt.TargetWriter(tmp_path, **{"k": 8, "vocab_size": VOCABULARY, "rank": 0, name: value})
    with pytest.raises(ValueError, match="another teacher"):
        kt.TargetWriter(tmp_path, 8, VOCABULARY, teacher="other")
    with kt.TargetWriter(tmp_path, 8, VOCABULARY) as writer:
        with pytest.raises(ValueError, match="vocabulary of 9 tokens, but this one has 700"):
            writer.append(torch.tensor([1]), torch.zeros(1, 9))
        with pytest.raises(ValueError, match=r"drawn at temperature 3\.0"):
            writer.append(
                torch.tensor([1]), kt.sample_targets(torch.zeros(1, 700), 8, temperature=3)
            )


def test_every_damaged_byte_and_every_missing_shard_is_noticed(tmp_path):
    files = shards(write(tmp_path, range(6), shard_positions=6))
    whole = files[0].read_bytes()
    damaged = [
        whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole))
    ]
    for data in (*damaged, whole[:-1], whole + b"\0", b"", files[1].read_bytes()):
        files[0].write_bytes(data)
        with pytest.raises(ValueError, match=files[0].name):
            contents(tmp_path)
    files[0].write_bytes(whole.replace(b'version":"1"', b'version":"2"'))
    with pytest.raises(ValueError, match="try a newer one"):
        contents(tmp_path)
    files[0].write_bytes(whole)
    for file in files:
        file.rename(tmp_path / "aside")
        with pytest.raises(ValueError, match=f"lacks {file.name}|last shard is missing"):
            contents(tmp_path)
        (tmp_path / "aside").rename(file)
    with pytest.raises(FileNotFoundError):
        kt.TargetReader(tmp_path / "absent")


def test_the_command_describes_and_checks_a_store(tmp_path):
    command = ["ksubset", "inspect", write(tmp_path, range(5), temperature=2.0)]
    facts = json.loads(subprocess.check_output([*command, "--json"]))
    size = sum(file.stat().st_size for file in shards(tmp_path))
    expected = {"version": 1, "k": 8, "temperature": 2, "vocab_size": 700, "finished": True}
    assert facts.items() >= {**expected, "sequences": 5, "positions": 25, "bytes": size}.items()
    assert "positions           25\n" in subprocess.check_output(command, text=True)
    assert (
        json.loads(subprocess.check_output([*command[:2], shards(tmp_path)[0], "--json"])) == facts
    )
    data = bytearray(shards(tmp_path)[1].read_bytes())
    data[650] ^= 1
    shards(tmp_path)[1].write_bytes(data)
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "does not match its checksum" in done.stderr


MEMORY = """
import sys, torch, ksubset.torch as kt
tokens, targets = torch.arange(2000), kt.sample_targets(torch.zeros(1, 50000).expand(2000, -1), 16)
for name, count in [("small", 30), ("large", 300)]:
    with kt.TargetWriter(f"{sys.argv[1]}/{name}", 16, 50000, shard_positions=50000) as writer:
        for _ in range(count):
            writer.append(tokens, targets)
    assert sum(1 for _ in kt.TargetReader(f"{sys.argv[1]}/{name}")) == count
    print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def test_ten_times_as_much_takes_no_more_memory(tmp_path):
    """The larger store has 18 MB."""
    small, large = map(
        int, subprocess.check_output([sys.executable, "-c", MEMORY, tmp_path]).split()
    )
    assert large - small < 3000


def test_the_store_of_version_1_opens(tmp_path):
    expected = [
        ([5, 299], [[0, 7, 299], [8, -1, -1]], [[0.5, 0.25, 0.25], [1, 0, 0]]),
        ([17], [[3, 200, -1]], [[0.375, 2**-40, 0]]),
    ]
    assert contents(RELEASED) == expected
    with kt.TargetWriter(
        shutil.copytree(RELEASED, tmp_path / "copy"), 3, 300, temperature=2
    ) as writer:
        assert writer.resume([[5, 299], [17]]) == 2


def test_a_decoder_written_from_the_manual_agrees(tmp_path):
    xxh64 = ctypes.CDLL("libxxhash.so.0").XXH64
    xxh64.argtypes, xxh64.restype = (
        (ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64),
        ctypes.c_uint64,
    )
    tensors = safetensors.numpy.load_file(shards(write(tmp_path, [4]))[0])
    ((end, positions, digest, checksum),) = tensors["table"].view("<u8").tolist()
    record = tensors["records"][:end].tobytes()
    stream = int.from_bytes(record, "little")

    def bits(count):
        nonlocal stream
        stream, value = divmod(stream, 1 << count)
        return value

    def golomb(order):
        width = order
        while bits(1) == 0:
            width += 1
        return bits(width) + 2**width - 2**order

    def weight():
        return torch.tensor(0x3F800000 - 4096 * golomb(13), dtype=torch.int32).view(torch.float32)

    order, normalised = bits(5), bits(1)
    tokens, targets = kt.TargetReader(tmp_path)[0]
    for position in range(positions):
        assert bits((VOCABULARY - 1).bit_length()) == tokens[position]
        count, least, index, weights = 8 - golomb(0), weight(), [-1], []
        for _ in range(count):
            index.append(index[-1] + 1 + golomb(order))
            weights.append(weight() if bits(1) else least)
        assert index[1:] == targets.index[position].tolist()
        assert_close(
            torch.stack(weights) / (sum(weights) if normalised else 1), targets.weight[position]
        )
    assert digest == xxh64(tokens.numpy().tobytes(), 8 * positions, 0)
    place = '"k":"8","temperature":"1","vocab_size":"700","world_size":"1","seed":"0",'
    place += f'"teacher":"{xxh64(b"", 0, 0)}","rank":"0" 0 7 {digest}'
    assert checksum == xxh64(record, end, xxh64(place.encode(), len(place), 0))
