"""AISHELL-1: `wav/SPLIT/SPEAKER/ID.wav`, or as it ships `wav/SPEAKER.tar.gz`, and one transcript for all."""

import os
from collections.abc import Iterator
from pathlib import Path

from asrkit.data.formats import archives
from asrkit.data.formats.reading import NO_AUDIO, Reading, audio_by_stem
from asrkit.data.manifest import NO_TRANSCRIPT, SPLITS, Utterance
from asrkit.errors import UserError
from asrkit.files import opened

TRANSCRIPT = "transcript/aishell_transcript_v0.8.txt"
_SPEAKER = slice(6, 11)  # of an id such as BAC009S0002W0122


def wav_folder(root: Path) -> Path | None:
    """The `wav` folder, given itself, `data_aishell` or the folder that the download was unpacked in."""
    for home in (root, root / "data_aishell", *[root.absolute().parent] * (root.absolute().name == "wav")):
        if os.path.isfile(home / TRANSCRIPT):
            return home / "wav"
    return None


def is_split(path: Path) -> bool:
    """Whether the path is `wav/SPLIT`, which need not exist while the speakers' archives are packed."""
    path = path.absolute()
    return path.name in SPLITS and path.parent.name == "wav" and os.path.isfile(path.parents[1] / TRANSCRIPT)


def packed(split: Path, reading: Reading) -> list[Path]:
    """The archives of this split's speakers, except those that were unpacked beside them."""
    found, wav = [], split.absolute().parent
    for entry in reading.listing(wav):
        speaker = entry.name.removesuffix(".tar.gz")
        if speaker != entry.name and not any(os.path.isdir(wav / name / speaker) for name in SPLITS):
            with opened(entry.path) as file:
                audio = (one.name for one, _ in archives.members(file, entry.path) if "/" in one.name)
                if (first := next(audio, "").partition("/")[0]) not in SPLITS:
                    raise UserError(
                        f"{entry.path}: holds no SPLIT/SPEAKER/ID.wav; move it out of this folder"
                    )
            found += [Path(entry.path)] * (first == split.absolute().name)
    return found


def read(split: Path, reading: Reading) -> Iterator[Utterance]:
    tarballs = packed(split, reading)
    reading.sources.update(map(str, [split, *tarballs]))
    roots = [split] * os.path.isdir(split) + list(map(archives.unpacked, archives.progress(tarballs)))
    audio: dict[str, str] = {}
    for root in roots:
        for folder, names in reading.walk(root):
            audio |= audio_by_stem(folder, names)
    speakers, unused = {name[_SPEAKER] for name in audio}, dict(audio)
    for origin, name, text in reading.keyed(split.absolute().parents[1] / TRANSCRIPT):
        if file := audio.get(name):
            unused.pop(name, None)
            yield Utterance(name, file, text, speaker=os.path.basename(os.path.dirname(file)), origin=origin)
        elif name[_SPEAKER] and name[_SPEAKER] in speakers:  # The other lines belong to other splits.
            yield Utterance(name, "", text, speaker=name[_SPEAKER], origin=origin, problem=NO_AUDIO)
    for name, file in unused.items():
        yield Utterance(name, file, "", origin=file, problem=NO_TRANSCRIPT)
