"""Damage model files at random, for as long as you like. Not run by pytest.

Usage: python tests/fuzz.py SECONDS

The wire-format reader must agree with onnx on whatever onnx can parse, and folding and drawing must give a
result or a NormvizError. Each file that breaks this is kept in the working folder.
"""

import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from widget import Browser

import normviz
from normviz.files import wire


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at, length = rng.integers(len(data)), rng.choice([0, 1, 1, 1, 1, 1, 1, 1, 5])
        data[at : at + 1] = rng.integers(rng.choice([8, 128, 256]), size=length).astype(np.uint8).tobytes()
    return bytes(data)


def teach(review):
    browser = Browser(review)
    error = browser.reply("lesson").get("error", "") if review.matches else ""
    browser.inspector.close()
    assert not error.startswith("Unexpected"), error


def check(data, folder):
    try:
        expected = onnx.load_from_string(data)
        skeleton = wire.skim(data)
    except DecodeError:
        pass
    else:
        pieces = (
            p if isinstance(p, bytes) else data[wire.inline_span(p.tensor).offset :][: p.length]
            for p in wire.flesh_out(skeleton)
        )
        assert onnx.load_from_string(b"".join(pieces)).SerializeToString() == expected.SerializeToString()
    (folder / "model.onnx").write_bytes(data)
    try:
        review = normviz.fold(folder / "model.onnx", folder / "out.onnx")
        review.report(folder / "report.html")
        teach(review)
    except normviz.NormvizError:
        return "clear error"
    return "result"


def main(seconds):
    paths = [*Path(__file__).with_name("data").glob("*.onnx"), *normviz.example().parent.glob("*.onnx")]
    seeds = [path.read_bytes() for path in paths if path.stat().st_size < 20_000]
    rng, outcomes, deadline = np.random.default_rng(), Counter(), time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < deadline:
            data = damaged(seeds[rng.integers(len(seeds))], rng)
            try:
                outcomes[check(data, Path(folder))] += 1
            except Exception as error:
                where = traceback.extract_tb(error.__traceback__)[-1]
                outcomes[fault := f"{type(error).__name__}-{Path(where.filename).stem}-{where.lineno}"] += 1
                Path(f"{fault}.onnx").write_bytes(data)
    print(dict(outcomes))
    return int(bool(outcomes.keys() - {"result", "clear error"}))


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1])))
