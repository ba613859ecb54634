import csv
from types import SimpleNamespace

import numpy as np

from coldaisle.bench.sweep.exporting import write_csv


def test_no_control_character_reaches_the_csv(tmp_path):
    names, zeros = np.array(["\x1b]0;title\x07 Zürich", "\x1b=1+1"], object), np.zeros(2, int)
    results = SimpleNamespace(status=zeros, meets=zeros, outside=zeros, parameters={"ca\x9bse": names}, kpis={})
    write_csv(results, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row[1] for row in csv.reader(file)] == ["ca se", " ]0;title  Zürich", "' =1+1"]
