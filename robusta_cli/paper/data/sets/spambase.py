"""SpamBase (Hopkins, Reeber, Forman and Suermondt; UCI, CC BY 4.0), shipped with the package."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np

from robusta_cli.paper.data.dataset import Dataset, split_off_test
from robusta_cli.paper.data.files import DataFile

FILES = (
    DataFile(
        "spambase",
        "spambase.csv",
        "ebec58cfca94ea61c77df632314acae15bad410f4769d38b1a66cb41050e3431",
        packaged=Path(__file__).parents[1] / "embedded" / "spambase.csv.gz",
    ),
)
WORDS = (
    "make address all 3d our over remove internet order mail receive will people report addresses "
    "free business email you credit your font 000 money hp hpl george 650 lab labs telnet 857 data "
    "415 85 technology 1999 parts pm direct cs meeting original project re edu table conference"
)
# The three capital-run columns that follow these are unbounded, so the paper leaves them out.
NAMES = (*(f"word_freq_{word}" for word in WORDS.split()), *(f"char_freq_{c}" for c in ";([!$#"))


def parse(content: bytes) -> Dataset:
    table = np.loadtxt(io.BytesIO(content), delimiter=",", dtype=np.float32)
    data = split_off_test(table[:, : len(NAMES)], table[:, -1].astype(np.int64), NAMES)
    low, span = data.train_x.min(0), np.ptp(data.train_x, axis=0)
    test_x = ((data.test_x - low) / span).clip(0, 1)
    return replace(data, train_x=(data.train_x - low) / span, test_x=test_x)
