"""The handwritten digits that the course trains on. DIGITS.md, beside this file, has the credit."""

from pathlib import Path

import numpy as np

Split = tuple[np.ndarray, np.ndarray]

TRAINING_ROWS = 1437


def load_digits() -> tuple[Split, Split]:
    """`(x_train, y_train), (x_test, y_test)`: 1,437 and 360 handwritten digits of 8×8 pixels.

    `x` is float32 of shape (n, 64), from 0 to 1, and `y` holds the labels 0 to 9. The split is
    always the same. The images were collected and labelled by E. Alpaydin and C. Kaynak
    (*Optical Recognition of Handwritten Digits*, UCI Machine Learning Repository).
    """
    table = np.loadtxt(Path(__file__).with_name("digits.csv.gz"), delimiter=",", dtype=np.int64)
    table = table[np.random.default_rng(0).permutation(len(table))]
    x, y = (table[:, :-1] / 16).astype(np.float32), table[:, -1].copy()
    return (x[:TRAINING_ROWS], y[:TRAINING_ROWS]), (x[TRAINING_ROWS:], y[TRAINING_ROWS:])
