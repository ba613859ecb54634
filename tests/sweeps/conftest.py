import numpy as np
import pytest

from coldaisle.bench.sweep import sweep

from .kit import SITE, SPEC


@pytest.fixture(scope="session")
def spec(tmp_path_factory):
    """A sweep of 12 rows on 3 AHUs, with files, bursts, faults, a calibrated range and a case that diverges."""
    folder = tmp_path_factory.mktemp("sweep")
    load = 90 + 20 * np.sin(np.arange(20))
    (folder / "load.csv").write_text("time (min),IT (kW)\n" + "".join(f"{5 * i},{x:.1f}\n" for i, x in enumerate(load)))
    (folder / "site.toml").write_text(SITE)
    (folder / "spec.toml").write_text(SPEC)
    return folder / "spec.toml"


@pytest.fixture(scope="session")
def reference(spec):
    """Its results from one chunk, on every host device."""
    return sweep(spec, spec.with_name("reference.h5"))
