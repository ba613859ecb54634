"""PUE models on disk, in HDF5. docs/pue.md gives the layout."""

import json
from pathlib import Path
from typing import Any

import h5py

from coldaisle.identify.pue.fit import PueFit, Score
from coldaisle.identify.pue.model import Calibration, Learners, PueModel, Scaling
from coldaisle.identify.pue.responses import Rebound
from coldaisle.identify.pue.samples import Columns
from coldaisle.identify.pue.trees import Forest
from coldaisle.traces.files import create_hdf5, open_hdf5, replacing

KIND = "PUE model"


def write_pue_model(fit: PueFit, path: str | Path, *, force: bool = False) -> None:
    """Save a model with its held-out score and its warnings."""
    model, learners = fit.model, fit.model.learners
    with replacing(path, force) as scratch, create_hdf5(scratch, KIND) as file:
        texts = {"columns": model.columns._asdict(), "held_out": fit.score._asdict(), "warnings": fit.warnings}
        file.attrs.update({name: json.dumps(x) for name, x in texts.items()})
        file.attrs.update(preset=model.preset, radius=model.radius, gain=learners.gain)
        file.update(weights=model.weights, reference=model.reference, line=learners.line)
        _write(file, "scaling", model.scaling)
        _write(file, "calibration", model.calibration)
        _write(file, "trees", learners.forest)
        file.create_group("rebounds")
        for i, rebound in enumerate(model.rebounds):
            _write(file, f"rebounds/{i}", rebound)
        for i, layers in enumerate(learners.networks):
            for j, (weights, bias) in enumerate(layers):
                file.update({f"networks/{i}/{j}/weights": weights, f"networks/{i}/{j}/bias": bias})


def read_pue_model(path: str | Path) -> PueFit:
    with open_hdf5(path, KIND) as file:

        def part(kind: Any, group: str) -> Any:
            return kind._make(file[group][name][()] for name in kind._fields)

        names, score, warnings = (json.loads(file.attrs[name]) for name in ("columns", "held_out", "warnings"))
        networks = [[(x["weights"][()], x["bias"][()]) for x in _numbered(net)] for net in _numbered(file["networks"])]
        model = PueModel(
            columns=Columns(tuple(names["targets"]), names["per"], tuple(names["inputs"]), names["units"]),
            preset=file.attrs["preset"],
            scaling=part(Scaling, "scaling"),
            learners=Learners(file["line"][()], networks, float(file.attrs["gain"]), part(Forest, "trees")),
            weights=file["weights"][()],
            calibration=part(Calibration, "calibration"),
            reference=file["reference"][()],
            radius=float(file.attrs["radius"]),
            rebounds=[part(Rebound, f"rebounds/{i}") for i in range(len(file["rebounds"]))],
        )
        return PueFit(model, Score._make(score[name] for name in Score._fields), warnings)


def _write(file: h5py.File, group: str, part: Any) -> None:
    file.update({f"{group}/{name}": x for name, x in part._asdict().items()})


def _numbered(group: h5py.Group) -> list[h5py.Group]:
    return [group[str(i)] for i in range(len(group))]
