"""The corpus readers, and AN4's download from a server on loopback."""

import http.server
import io
import json
import tarfile
import threading

import pytest

from asrkit.data.corpora import find_sets, read_corpus, root_sets, scan_corpus
from asrkit.data.formats import an4
from asrkit.data.formats.reading import NO_AUDIO
from asrkit.data.manifest import NO_TRANSCRIPT, Utterance
from asrkit.errors import UserError

GOOD = {"id": "a", "audio": "a.wav", "text": "你好"}
AN4 = {
    "etc/an4_train.fileids": "an4_clstk/mwhw/an1-mwhw-b\nan4_clstk/fash/an2-fash-b\n",
    "etc/an4_train.transcription": "<s> YES </s> (an2-fash-b)\nGO  ON (an1-mwhw-b)\n",
    "wav/an4_clstk/fash/an2-fash-b.flac": "",
    "wav/an4_clstk/mwhw/an1-mwhw-b.sph": "",
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def test_a_manifest_as_windows_saves_it(tmp_path):
    full = {"id": 7, "audio": "x/b.wav", "text": "a\u2028b", "start": 1, "end": 2.5, "channel": 0}
    full |= {"speaker": 0, "soft": [0.5, 0.5]}
    lines = [json.dumps(record, ensure_ascii=False) for record in (GOOD | {"start": None}, full)]
    path = write(tmp_path / "a.jsonl", "\ufeff" + "\r\n\r\n".join(lines))
    first, second = read_corpus(path)
    assert first == Utterance("a", f"{tmp_path}/a.wav", "你好", origin=f"{path}:1")
    tags = {"soft": [0.5, 0.5]}
    assert second == Utterance("7", f"{tmp_path}/x/b.wav", "a\u2028b", 1, 2.5, 0, "0", tags, f"{path}:3")
    assert [second.field(name) for name in ("speaker", "soft", "audio")] == ["0", [0.5, 0.5], None]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"id": "a"}, "used twice"),
        ({"id": " "}, '"id" is empty'),
        ({"text": None}, 'no "text"'),
        ({"text": 7}, '"text" must be'),
        ({"text": "\ud800"}, "surrogate"),
        ({"start": "1,500"}, '"start" must be'),
        ({"end": float("nan")}, '"end" must be'),
        ({"end": -1}, '"end" must be'),
        ({"start": 2, "end": 1}, "must come after"),
        ({"Start": 2, "start": 1}, 'both "Start" and "start"'),
        ({"channel": True}, '"channel" must be'),
        ("[1]", "not a JSON object"),
        ("b b.wav hello", "not JSON"),
    ],
)
def test_bad_manifest_lines(tmp_path, line, message):
    line = line if isinstance(line, str) else json.dumps(GOOD | {"id": "b"} | line)
    with pytest.raises(UserError, match=rf"a\.jsonl:2: .*{message}"):
        list(read_corpus(write(tmp_path / "a.jsonl", f"{json.dumps(GOOD)}\n{line}\n")))


def test_common_voice(tmp_path):
    rows = [
        "A title",
        "Sentence\tClient ID\tpath\tgender",
        '"NA\ts1\ta.mp3\tfemale',
        "\t\t\t",
        "007\t\tb.mp3",
    ]
    path = write(tmp_path / "test.tsv", "\n".join(rows))
    assert [root_sets(tmp_path, split) for split in ("train", "test")] == [[], [path]]
    assert [(u.id, u.audio, u.text, u.speaker, u.tags) for u in read_corpus(tmp_path)] == [
        ("a", tmp_path / "clips/a.mp3", '"NA', "s1", {"gender": "female"}),
        ("b", tmp_path / "clips/b.mp3", "007", None, {}),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clip\twords\na.mp3\thi", "not a known corpus"),
        ("path\tsentence\na.mp3", ":2: 1 cells"),
        ("path\tsentence\na.mp3\thi\tthere", ":2: 3 cells"),
        ('path\tsentence\tage\na.mp3\t"hi\nthere"\tteens', ":2: .*line break"),
        ("path\tsentence\n", "no utterances"),
    ],
)
def test_bad_common_voice(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        list(read_corpus(write(tmp_path / "a.tsv", text)))


def test_an4(tmp_path):
    for name, text in AN4.items():
        write(tmp_path / name, text)
    (path,) = find_sets(tmp_path, "train")
    assert [(u.audio.name, u.text, u.speaker, u.tags) for u in read_corpus(path.with_suffix(".fileids"))] == [
        ("an2-fash-b.flac", "YES", "fash", {"sex": "f"}),
        ("an1-mwhw-b.sph", "GO ON", "mwhw", {"sex": "m"}),
    ]
    assert [(u.id, u.problem) for u in scan_corpus(write(path, "YES (an2-fash-b)\nNO (x)"))] == [
        ("an2-fash-b", None),
        ("x", NO_AUDIO),
        ("an1-mwhw-b", NO_TRANSCRIPT),
    ]
    with pytest.raises(UserError, match=":1: no id"):
        list(read_corpus(write(path, "YES")))
    for folder, message in [(tmp_path, "no test split"), (tmp_path / "wav", "not a known corpus")]:
        with pytest.raises(UserError, match=message):
            list(read_corpus(folder))


def tarball(files):
    """Names to texts; a text of None makes a link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"an4-b567d13/{name}" if name in AN4 else name)
            member.size = len(text or "")
            if text is None:
                member.type, member.linkname = tarfile.SYMTYPE, ".."
            archive.addfile(member, io.BytesIO((text or "").encode()))
    return buffer.getvalue()


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            self.send_response(200 if server.body else 404)
            self.end_headers()
            self.wfile.write(server.body)

    monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}/an4.tar.gz"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_download_fetches_once_and_makes_no_links(server):
    server.body = tarball(AN4 | {"an4-b567d13/link": None})
    root = an4.download(server.url)
    assert [u.audio.is_file() for u in read_corpus(root, split="train")] == [True, True]
    assert sorted(path.name for path in root.iterdir()) == ["etc", "wav"]
    assert an4.download(server.url) == root and server.requests == 1


@pytest.mark.parametrize("fault", ["404", "cut", "checksum", "html", "up", "absolute", "large", "other"])
def test_a_failed_download_leaves_nothing_and_can_be_retried(server, tmp_path, monkeypatch, fault):
    monkeypatch.setattr(an4, "MAX_BYTES", 50_000)
    server.body, message = {
        "404": (b"", "404"),
        "cut": (tarball(AN4)[:-60], "ended before"),
        "checksum": (tarball(AN4)[:-8] + bytes(8), "CRC"),
        "html": (b"<html>Sign in</html>", "not a tar"),
        "up": (tarball(AN4 | {"../../escaped": "x"}), "unsafe path"),
        "absolute": (tarball(AN4 | {f"{tmp_path}/escaped": "x"}), "unsafe path"),
        "large": (tarball(AN4 | {"big": "x" * 60_000}), "over 50,000"),
        "other": (tarball({"README": "x"}), "holds no etc"),
    }[fault]
    with pytest.raises(UserError, match=rf"{message}.*data\.root"):
        an4.download(server.url)
    assert [path.name for path in tmp_path.rglob("*") if path.suffix != ".lock"] == ["downloads"]
    server.body = tarball(AN4)
    assert (an4.download(server.url) / an4.TRAIN).is_file()
