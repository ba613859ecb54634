"""Points whose readings are words, such as a mode of Off, Heating or Cooling. Each word gets a number."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from coldaisle.traces.importing.cells import tidy
from coldaisle.traces.importing.reading import Part

MAX_STATES = 32


def find_states(parts: Sequence[Part]) -> dict[str, int]:
    """A point's words in alphabetical order, counted from 0; none for numbers, on/off words or free text."""
    counts, numbers, unknown = Counter[str](), 0, 0
    for part in parts:
        if not part.kinds:
            return {}
        kinds, known = part.kinds.load(part.count), np.isfinite(part.values.load(part.count))
        words = list(part.log.table.numbers.words[part.column.index])
        counts.update({words[i]: int(n) for i, n in enumerate(np.bincount(~kinds[kinds < 0])) if n})
        numbers += int(np.count_nonzero(known & (kinds >= 0)))
        unknown += int(np.count_nonzero(~known & (kinds < 0)))
    if 10 * numbers >= counts.total() or not 1 < len(counts) <= min(MAX_STATES, counts.total() - 1):
        return {}
    on_off = counts.total() - unknown
    if (10 * unknown < on_off and unknown < 3) or unknown == 1 < on_off - 1:  # a stray word among on and off
        return {}
    return {word: number for number, word in enumerate(sorted(counts))}


def coded(part: Part, states: Mapping[str, float], values: np.ndarray) -> np.ndarray:
    """A part's `values` with each word as its state's number. Other words are missing."""
    numbers = {tidy(word).casefold().rstrip("."): number for word, number in states.items()}
    words, kinds = list(part.log.table.numbers.words[part.column.index]), part.kinds.load(part.count)
    values[kinds < 0] = np.array([numbers.get(word, np.inf) for word in words])[~kinds[kinds < 0]]
    if others := [f"'{words[i]}'" for i in np.unique(~kinds[kinds < 0]) if words[i] not in numbers]:
        part.log.table.note(f"'{part.source}' has words that its states lack, which count as missing, like {others[0]}")
    return values
