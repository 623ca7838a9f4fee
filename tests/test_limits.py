"""Input past the stated limits is refused within a memory cap, and an archive stays in its folder."""

import gzip
import subprocess
import sys
import tarfile

import pytest
from layouts import tar, write

from asrkit.config.recipe import read_recipe
from asrkit.data.corpora import read_corpus
from asrkit.errors import UserError

PAIR = {"a.txt": "好", "a.wav": "x" * 600}
CAPPED = """
import resource, sys
from asrkit.data.corpora import read_corpus
from asrkit.errors import UserError
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 100_000_000,) * 2)
for path in sys.argv[1:]:
    try:
        print(len(list(read_corpus(path))))
    except UserError as error:
        print(error)
"""


def header(name, size, kind=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, kind
    return member.tobuf(tarfile.GNU_FORMAT)


def sparse(path, start):
    with write(path, start).open("ab") as file:
        file.truncate(10**10)
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_huge_input_is_refused_within_100_mb(tmp_path):
    def bomb(name, start, filler):  # 10 GB, as gzip files may be joined
        return write(tmp_path / name, gzip.compress(start) + gzip.compress(filler * 10**7) * 1000)

    many = b"".join(header(f"{n}.wav", 0) for n in range(10_002))
    cases = {
        sparse(tmp_path / "line.jsonl", b"x" * 1_100_000): "a line may hold",
        bomb("line.gz", b"", b"x"): "a line may hold",
        bomb("blank.gz", b"", b"\n"): "expands over",
        bomb("zeros.tgz", header("a.wav", 10**10), b"\0"): "expands over",
        sparse(tmp_path / "name.tar", header("x", 10**9, tarfile.GNUTYPE_LONGNAME)): "a header of over",
        sparse(tmp_path / "text.tar", header("a.txt", 10**9)): "a transcript may hold",
        write(tmp_path / "size.tar", header("a.wav", 10**12)): "holds over",
        write(tmp_path / "many.tar", many): "too many members",
        write(tmp_path / "chain.tar", header("x", 0, tarfile.XHDTYPE) * 5000): "not a tar archive",
        sparse(write(tmp_path / "pairs/a.wav", "").with_suffix(".txt"), b"x").parent: "a transcript may hold",
    }
    done = subprocess.run([sys.executable, "-c", CAPPED, *cases], capture_output=True, text=True, check=True)
    for line, message in zip(done.stdout.splitlines(), cases.values(), strict=True):
        assert message in line


@pytest.mark.parametrize("name", ["../../../../out", "{}/out", "a\\..\\..\\out", "C:/out", "a/" * 40 + "out"])
def test_an_archive_cannot_write_outside_its_folder(name, tmp_path, monkeypatch):
    monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path / "cache"))
    with pytest.raises(UserError, match="unsafe path"):
        list(read_corpus(tar(tmp_path / "a.tgz", PAIR | {name.format(tmp_path): "x"}, "w:gz")))
    assert [path.name for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock"] == [
        "a.tgz"
    ]


def test_a_link_in_an_archive_is_not_followed(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(outside)
    rest = tar(tmp_path / "rest.tar", {f"link/{name}": data for name, data in PAIR.items()}).read_bytes()
    assert len(list(read_corpus(write(tmp_path / "a.tgz", gzip.compress(link.tobuf() + rest))))) == 1
    assert not list(outside.iterdir())


@pytest.mark.parametrize("size", [1024, 1700, 2560, 2600])
def test_a_shard_that_was_cut_short_is_noticed(size, tmp_path):
    whole = tar(tmp_path / "a.tar", PAIR | {"b.txt": "好", "b.wav": "x"}).read_bytes()
    with pytest.raises(UserError, match="cut short"):
        list(read_corpus(write(tmp_path / "a.tar", whole[:size])))


def test_a_recipes_aliases_cannot_multiply_without_end(tmp_path):
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else '1'] * 9)}]" for n in range(10)]
    with pytest.raises(UserError, match="over 100,000 values"):
        read_recipe(write(tmp_path / "a.yaml", "\n".join(levels)))
