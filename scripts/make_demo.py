"""Write the demo corpus: Mandarin sentences from a small grammar, spoken by espeak-ng.

    python scripts/make_demo.py [FOLDER]

The same versions of espeak-ng and PyAV give the same bytes.
"""

import argparse
import io
import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import soundfile

# Alternatives are split at spaces, and {name} is another rule. A star marks a pairing of a homophone with
# the word that decides it which only lm.txt, dev and test hold. Both halves occur in training, apart, and
# the homophones of a pair share their sentence frames. So the recogniser has to guess, and an LM does not.
GRAMMAR = {
    "sentence": """
        {who}{when}要{ride}去{city} {day}{who}想{ride}去{place} {who}{ride}去{city}了
        {who}{when}要{cook} {day}{who}想{cook} {who}给{kin}{cook}
        {who}{when}{zai} {day}{who}{zai} 请你{clock}{zai}
        {who}买了{count}{things} {place}有{count}{things} 请给{kin}{count}{things}
        {count}{things}{price}块钱 {day}{who}想买{count}{things}
        {says}{day}去{place} {says}很喜欢{noun} {says}{date}来{city}
        {who}很喜欢{noun} {place}有{noun}吗 {who}想去{place}买{goods} {city}的{goods}多少钱
        {who}买了{goods}和{goods} {day}{who}给{kin}买{goods} {place}有{goods}和{noun}
        {date}的{vehicle}是{clock} {who}{clock}去等{vehicle} {day}有去{city}的{vehicle}吗
        {kin}的电话是{digits}{digit}{digit} 请打{digits}{digits} {who}的房间号是{digits}
        {day}是{date} {when}请给{kin}打电话 {goods}是{price}块钱吗 {kin}{date}来{place}看我""",
    "ride": "坐火车 坐飞机 坐汽车 坐地铁* 坐船*",
    "cook": "做晚饭 做面条 做面包 做蛋糕* 做饺子*",
    "zai": """
        在家{act} 在学校{act} 在公园{act}* 在商店{act}*
        再去{place} 再给我打电话 再来{place}* 再买{goods}*""",
    "things": "只猫 只狗 只鸟* 只羊* 支笔 支口红 支牙刷* 棵树 棵葱 棵白菜* 颗糖 颗葡萄 颗草莓*",
    "says": "爸爸说他 哥哥说他 弟弟说他* 妈妈说她 姐姐说她 妹妹说她*",
    "act": "等{kin} 看书 打电话",
    "who": "我 你 我们 你们 {kin} {kin} {kin} {kin} 我的朋友",
    "kin": "爸爸 妈妈 哥哥 姐姐 弟弟 妹妹 老师",
    "place": "学校 公园 商店 公司 我家 {city}",
    "city": "北京 南京 上海 海南",
    "noun": "{goods} {goods} {goods} 猫 狗 鸟 羊 鸟 羊",
    "goods": "蛋糕 饺子 牙刷 白菜 草莓 蛋糕 饺子 牙刷 白菜 草莓 鸟 羊 葱 笔 书",
    "vehicle": "火车 飞机 汽车 地铁 地铁 船 船",
    "when": "{day} {day}{part} {part}{clock} {clock} {date}",
    "day": "今天 明天 后天",
    "part": "上午 下午 晚上",
    "clock": "{hour}点 {hour}点半 {hour}点{tens}分",
    "hour": "一 两 三 四 五 六 七 八 九 十 十一 十二",
    "date": "{month}月{nonzero}号 {month}月十{nonzero}号 {month}月二十{plural}号",
    "month": "一 二 三 四 五 六 七 八 九 十 十一 十二",
    "tens": "十{nonzero} 二十{nonzero} 三十{nonzero} 四十 四十{nonzero} 五十 五十{nonzero}",
    "count": "两 {plural} {plural} {plural} 九 十 十{nonzero}",
    "price": "{count} {tens} {plural}十{nonzero} {plural}百 {plural}百零{nonzero} {plural}百{plural}十",
    "digits": "{digit}{digit}{digit}{digit}",
    "digit": "零 一 二 三 四 五 六 七 八 九",
    "nonzero": "一 二 三 四 五 六 七 八 九",
    "plural": "三 四 五 六 七 八",
}

# espeak-ng is given pinyin: from characters it picks wrong readings, such as zhi3 for the measure word 只.
READINGS = """
    零ling2 一yi1 二er4 三san1 四si4 五wu3 六liu4 七qi1 八ba1 九jiu3 十shi2 两liang3 百bai3
    我wo3 你ni3 们men5 爸ba4 妈ma1 哥ge1 姐jie3 弟di4 妹mei4 老lao3 师shi1 朋peng2 友you5
    今jin1 明ming2 后hou4 天tian1 上shang4 下xia4 午wu3 晚wan3 点dian3 分fen1 半ban4 月yue4 号hao4
    北bei3 京jing1 南nan2 海hai3 学xue2 校xiao4 公gong1 园yuan2 司si1 商shang1 店dian4 家jia1 去qu4
    来lai2 要yao4 想xiang3 买mai3 了le5 有you3 是shi4 的de5 说shuo1 喜xi3 欢huan1 等deng3 看kan4
    书shu1 请qing3 给gei3 打da3 电dian4 话hua4 房fang2 间jian1 块kuai4 钱qian2 吗ma5 很hen3 多duo1
    少shao3 火huo3 车che1 飞fei1 机ji1 地di4 铁tie3 汽qi4 船chuan2 饭fan4 面mian4 条tiao2 包bao1
    蛋dan4 糕gao1 饺jiao3 子zi5 猫mao1 狗gou3 鸟niao3 羊yang2 笔bi3 口kou3 红hong2 牙ya2 刷shua1
    树shu4 葱cong1 白bai2 菜cai4 糖tang2 葡pu2 萄tao5 草cao3 莓mei2 和he2
    坐zuo4 做zuo4 在zai4 再zai4 只zhi1 支zhi1 棵ke1 颗ke1 他ta1 她ta1"""
PINYIN = {entry[0]: entry[1:] for entry in READINGS.split()}

SPLITS = {  # minutes, then espeak-ng's male and female voice variants
    "train": (
        38,
        "m1 m2 m4 m6 m7 m8 Andy Denis Gene Lee Mario Hugo",
        "f1 f2 f5 Annie Andrea anika aunty Alicia steph",
    ),
    "dev": (3, "m5 Mike", "f4 linda"),
    "test": (5, "m3 Michael", "f3 belinda"),
}
LM_SENTENCES = 10_000
RATE = 22_050  # espeak-ng's
BIT_RATE = 9_500  # any less and Opus drops all above 4 kHz


def expand(rule: str, rng: random.Random, starred: bool) -> str:
    options = GRAMMAR[rule].split()
    (choice,) = rng.choices(options, [2 * starred if "*" in option else 1 for option in options])
    return re.sub(r"{(\w+)}", lambda slot: expand(slot[1], rng, starred), choice)


def new_sentence(rng: random.Random, starred: bool, taken: set[str]) -> tuple[str, int]:
    """A sentence that is not yet taken, and its number of starred pairings."""
    while True:
        marked = expand("sentence", rng, starred)
        text = marked.replace("*", "")
        names = re.findall("爸爸|妈妈|哥哥|姐姐|弟弟|妹妹|老师|" + GRAMMAR["goods"].replace(" ", "|"), text)
        if 7 <= len(text) <= 16 and len(names) == len(set(names)) and text not in taken:
            taken.add(text)
            return text, marked.count("*")


def speak(text: str, voice: str, rng: random.Random) -> np.ndarray:
    """The sentence at a random speed, pitch and loudness, with a little silence at each end."""
    syllables = [PINYIN[char] for char in text]
    for kin in re.finditer(r"([爸妈哥姐弟妹])\1", text):
        syllables[kin.end() - 1] = PINYIN[kin[1]][:-1] + "5"  # the second half has the neutral tone
    options = f"-s {rng.randint(150, 215)} -p {rng.randint(25, 75)} -a {rng.randint(40, 90)}"
    command = ["espeak-ng", "-v", f"cmn-latn-pinyin+{voice}", *options.split(), "-z", "--stdout"]
    wav = subprocess.run([*command, " ".join(syllables)], capture_output=True, check=True).stdout
    samples = np.trim_zeros(soundfile.read(io.BytesIO(wav), dtype="float32")[0])
    return np.pad(samples, [round(RATE * rng.uniform(0.05, 0.15)) for _ in range(2)])


def write_opus(path: Path, samples: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", format="ogg", options={"fflags": "+bitexact"}) as file:
        stream = file.add_stream("libopus", 16_000, {"application": "voip", "frame_duration": "60"})
        stream.layout, stream.bit_rate = "mono", BIT_RATE
        frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0
        file.mux(stream.encode(frame) + stream.encode(None))


def write_split(folder: Path, split: str, taken: set[str]) -> None:
    """One manifest, and one recording for each of its voices."""
    minutes, male, female = SPLITS[split]
    voices = dict.fromkeys(male.split(), "male") | dict.fromkeys(female.split(), "female")
    rng, rows, pairings = random.Random(split), [], 0
    for voice, sex in voices.items():
        audio, clips, end = f"audio/{voice.lower()}.opus", [], 0
        while end < RATE * 60 * minutes / len(voices):
            text, stars = new_sentence(rng, split != "train", taken)
            clips.append(speak(text, voice, rng))
            start, end, pairings = end, end + len(clips[-1]), pairings + stars
            row = {"id": f"{voice.lower()}-{len(clips):03}", "audio": audio, "text": text}
            times = {"start": round(start / RATE, 2), "end": round(end / RATE, 2)}
            rows.append(row | times | {"speaker": voice.lower(), "sex": sex})
        write_opus(folder / audio, np.concatenate([*clips, np.zeros(RATE // 10, np.float32)]))
    write_lines(folder / f"{split}.jsonl", [json.dumps(row, ensure_ascii=False) for row in rows])
    text = "".join(row["text"] for row in rows)
    print(f"{split}: {len(rows)} utterances, {len(text)} characters ({len(set(text))} distinct)", end=", ")
    print(f"{pairings} homophones in pairings that training lacks")


def write_lines(path: Path, lines: list[str]) -> None:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parents[1] / "recipes/demo")
    folder = parser.parse_args().folder
    if not shutil.which("espeak-ng"):
        sys.exit("espeak-ng is missing; install it, for example with apt install espeak-ng")
    taken: set[str] = set()
    for split in ("test", "dev", "train"):
        write_split(folder, split, taken)
    # Each draw avoids the recorded sentences, but LM sentences may repeat, so that they keep their odds.
    rng, lines = random.Random("lm"), []
    for _ in range(LM_SENTENCES):
        lines.append(new_sentence(rng, True, taken)[0])
        taken.remove(lines[-1])
    write_lines(folder / "lm.txt", lines)


if __name__ == "__main__":
    main()
