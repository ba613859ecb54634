"""The two ways to train a PUE model: ours, and the paper's.

Ours makes every choice (the ridge's penalty, when to stop the networks and the trees, their blend, the intervals) by
predicting whole stretches of time that a trial has not seen. Then it fits once more, to all the rows.
"""

from itertools import islice

import numpy as np

from coldaisle.identify.pue import network
from coldaisle.identify.pue.linear import MOST_ROWS, best_penalty, line, ridge, robust_spread
from coldaisle.identify.pue.model import Calibration, Learners, PueModel, Scaling, nearest, spread
from coldaisle.identify.pue.samples import Samples, blocks, spaced
from coldaisle.identify.pue.trees import Forest, boost

FOLDS = 5
STRETCHES = 20  # of time, dealt to the folds in turn
NETWORKS = 3
MOST_TREES = 150
REFERENCE_ROWS = 2000
JUDGED_ROWS = 4000  # when choosing among networks and blends
STRAY = 3.0  # widths of an input's usual range beyond which a reading is taken for a fault
PAPER_EPOCHS = 60
USUAL_BLEND = np.array([0.3, 0.6, 0.1])
BLEND_DOUBT = 0.05  # a blend that is far from it must be about this much better


def train_default(samples: Samples, seed: int = 0) -> PueModel:
    """Robust ridge, networks and boosted trees, blended. Beyond the data, the trees give way."""
    samples = samples.rows(~_strays(samples.x))
    x, centre = samples.x, float(np.median(samples.y))
    size = float(np.minimum(abs(samples.y - centre), 10 * robust_spread(samples.y)).mean() * 1.25) or 1e-9
    scaling = Scaling(x.mean(0), _nonzero(x.std(0), x), x.min(0), x.max(0), centre, size)
    z, y, fold = scaling.split(x)[0], (samples.y - centre) / size, blocks(len(x), STRETCHES) % FOLDS
    random, penalty = np.random.default_rng([seed, 5]), best_penalty(z, y, blocks(len(x), FOLDS))
    trials, stage, rounds = _trials(z, y, fold, penalty, random)

    # Each trial is judged as the model will be used: it knows only its own rows' ranges.
    judged = spaced(len(y), MOST_ROWS)
    parts, beyond = np.zeros((4, len(judged))), np.zeros_like(z[judged])
    for k, trial in enumerate(trials):
        seen, unseen = x[fold != k], fold[judged] == k
        edge, beyond[unseen] = scaling._replace(low=seen.min(0), high=seen.max(0)).split(x[judged[unseen]])
        parts[:, unseen] = trial.parts(edge, beyond[unseen], sigmoid=False)

    straight, left, gain = _line(z, y, penalty)
    networks = [
        list(network.train(network.DEFAULT, z, left / gain, _steps(len(y)), random))[stage] for _ in range(NETWORKS)
    ]
    learners = Learners(straight, networks, gain, Forest.of(list(islice(boost(z[judged], y[judged], random), rounds))))
    return _model(samples.rows(judged), "default", scaling, learners, _blend(parts, y[judged]), parts, beyond)


def train_paper(samples: Samples, seed: int = 0) -> PueModel:
    """Gao's network: 5 layers of 50 sigmoid units, on `(z - mean) / (max - min)`, with an L2 weight of 0.001."""
    x, y = samples.x, samples.y
    scaling = Scaling(x.mean(0), _nonzero(np.ptp(x, axis=0), x), x.min(0), x.max(0), y.mean(), np.ptp(y) or 1e-9)
    z, beyond = scaling.split(x)
    steps = int(np.clip(PAPER_EPOCHS * len(y) / network.PAPER.batch, 3000, 30_000))
    *_, layers = network.train(
        network.PAPER, z, (y - y.mean()) / scaling.target_scale, steps, np.random.default_rng(seed)
    )
    learners, judged = Learners(np.zeros(1 + x.shape[1]), [layers], 1.0, Forest.of([])), spaced(len(y), MOST_ROWS)
    parts = learners.parts(z[judged], beyond[judged], sigmoid=True)
    return _model(samples.rows(judged), "paper", scaling, learners, np.array([0.0, 1, 0]), parts, beyond[judged])


def _nonzero(scale: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.where(np.ptp(x, axis=0) > 0, scale, 1.0)


def _strays(x: np.ndarray) -> np.ndarray:
    """Rows with a reading such as -999, which would otherwise set an input's scale and slope."""
    low, high = np.quantile(x[spaced(len(x), MOST_ROWS)], [0.05, 0.95], axis=0, method="nearest")
    reach = np.where(high > low, STRAY * (high - low), np.inf)
    stray = (x < low - reach) | (x > high + reach)
    return stray.any(1) if stray.any(1).mean() < 0.2 else np.zeros(len(x), bool)


def _steps(rows: int) -> int:
    return int(np.clip(25 * np.sqrt(rows), 300, 4000))


def _line(z: np.ndarray, y: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The robust line, what it leaves of `y`, and the usual size of that."""
    some = spaced(len(y), MOST_ROWS)
    straight = ridge(z[some], y[some], penalty, robust=True)
    left = y - line(straight, z)
    return straight, left, 1.25 * float(abs(left).mean()) or 1e-9


def _trials(
    z: np.ndarray, y: np.ndarray, fold: np.ndarray, penalty: float, random: np.random.Generator
) -> tuple[list[Learners], int, int]:
    """Learners fitted without each fold, and the networks' stage and number of trees that predict the folds best."""
    grown, network_errors, tree_errors = [], [], []
    for k in range(FOLDS):
        seen, unseen = np.flatnonzero(fold != k), np.flatnonzero(fold == k)
        some, unseen = seen[spaced(len(seen), MOST_ROWS // 4)], unseen[spaced(len(unseen), JUDGED_ROWS // FOLDS)]
        straight, left, gain = _line(z[seen], y[seen], penalty)
        stages = list(network.train(network.DEFAULT, z[seen], left / gain, _steps(len(y)), random))
        trees = list(islice(boost(z[some], y[some], random), MOST_TREES))
        edge = np.clip(z[unseen], z[seen].min(0), z[seen].max(0))
        curves = line(straight, edge) + gain * np.array([network.forward(x, edge, sigmoid=False) for x in stages])
        network_errors.append(abs(curves - y[unseen]))
        tree_errors.append(abs(np.cumsum([tree.predict(edge) for tree in trees], axis=0) - y[unseen]))
        grown.append((straight, stages, gain, trees))
    stage, last = (int(_badness(np.concatenate(errors, axis=1)).argmin()) for errors in (network_errors, tree_errors))
    trials = [Learners(a, [stages[stage]], gain, Forest.of(trees[: last + 1])) for a, stages, gain, trees in grown]
    return trials, stage, last + 1


def _badness(errors: np.ndarray) -> np.ndarray:
    """For `[choice, row]` absolute errors: the geometric mean over stretches of time, so that one stretch that no
    choice could have predicted does not decide among them.
    """
    return np.exp(
        np.mean([np.log(part.mean(1) + 1e-9) for part in np.array_split(errors, STRETCHES // 2, axis=1)], axis=0)
    )


def _blend(parts: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The weights with the least error on unseen folds, drawn toward the usual blend where the evidence is thin."""
    rows, grid = (
        spaced(len(y), JUDGED_ROWS),
        np.array([(a, b, 10 - a - b) for a in range(11) for b in range(11 - a)]) / 10,
    )
    badness = _badness(abs(grid @ parts[:3, rows] - y[rows]))
    return grid[np.argmin(badness * (1 + BLEND_DOUBT * ((grid - USUAL_BLEND) ** 2).sum(1)))]


def _model(
    samples: Samples,
    preset: str,
    scaling: Scaling,
    learners: Learners,
    weights: np.ndarray,
    parts: np.ndarray,
    beyond: np.ndarray,
) -> PueModel:
    errors = (samples.y - scaling.target_centre) / scaling.target_scale - weights @ parts[:3]
    floor = max(1.4826 * float(np.median(abs(errors))), 1e-3)
    calibration = Calibration(floor, samples.time, (errors / spread(parts, weights, beyond, floor)).astype(np.float32))
    # A row's neighbours in time are near-copies of it, so they do not count toward the usual distance.
    reference = samples.x[spaced(len(samples.x), REFERENCE_ROWS)]
    stretch = blocks(len(reference), STRETCHES)
    radius = float(np.quantile(nearest(reference, reference, stretch[:, None] != stretch), 0.99))
    return PueModel(samples.columns, preset, scaling, learners, weights, calibration, reference, radius + 1e-2)
