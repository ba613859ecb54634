import itertools
from pathlib import Path

import pytest

from coldaisle.traces import InputError, read_trace
from coldaisle.traces.importing import import_trends


class Importer:
    """Imports made-up files, given as their text, as bytes, as `{name: text}` or as paths."""

    def __init__(self, folder):
        self.folder, self.out, self.report = folder, folder / "out.h5", None
        self._numbers = itertools.count()

    def write(self, name, content):
        path = self.folder / str(next(self._numbers)) / name
        path.parent.mkdir(parents=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def __call__(self, files, map=None, **options):
        if not isinstance(files, Path):
            named = files if isinstance(files, dict) else {"log.csv": files}
            files = [self.write(name, content) for name, content in named.items()]
        point_map = map and self.write("map.toml", map)
        self.report = import_trends(files, self.out, map=point_map, force=True, **options)
        return read_trace(self.out)

    def refusal(self, files, **options):
        """The one-line message with which the files are refused."""
        with pytest.raises(InputError) as error:
            self(files, **options)
        assert "\n" not in str(error.value)
        assert not list(self.folder.glob(".*.part"))
        return str(error.value)

    @property
    def notes(self):
        return "\n".join(self.report.notes)


@pytest.fixture
def load(tmp_path):
    return Importer(tmp_path)


@pytest.fixture(scope="module")
def load_many(tmp_path_factory):
    """The same for property tests, which run many examples in one call."""
    return Importer(tmp_path_factory.mktemp("examples"))
