"""LibriSpeech: `subset/speaker/chapter/`, with one `.trans.txt` file among each chapter's audio."""

from collections.abc import Iterator
from pathlib import Path

from asrkit.data.formats.reading import NO_AUDIO, Reading, audio_by_stem
from asrkit.data.manifest import NO_TRANSCRIPT, Utterance

TRANSCRIPT = ".trans.txt"


def read(root: Path, reading: Reading) -> Iterator[Utterance]:
    for folder, names in reading.walk(root):
        audio, subset = audio_by_stem(folder, names), folder.parent.parent.name
        unused = dict(audio)
        for transcript in (folder / name for name in names if name.endswith(TRANSCRIPT)):
            for origin, name, text in reading.keyed(transcript):
                unused.pop(name, None)
                utterance = Utterance(name, audio.get(name, ""), text, tags={"subset": subset}, origin=origin)
                utterance.speaker = name.partition("-")[0]
                utterance.problem = None if name in audio else NO_AUDIO
                yield utterance
        for name, file in unused.items():
            yield Utterance(name, file, "", origin=file, problem=NO_TRANSCRIPT)
