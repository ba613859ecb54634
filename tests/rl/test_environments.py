"""The Gymnasium environments."""

import floors
import numpy as np
import pytest

from coldaisle.traces import InputError, Source

gym = pytest.importorskip("gymnasium")
from gymnasium.utils.env_checker import check_env  # noqa: E402

from coldaisle.bench.envs import Shield, VectorShield  # noqa: E402

ZONE, FLOOR = "coldaisle.bench.envs:SingleZone-v0", "coldaisle.bench.envs:Floor-v0"


def least_cooling(env):
    env.reset(seed=0)
    infos, truncated = [], False
    while not truncated:
        *_, truncated, info = env.step(-np.ones(env.action_space.shape, np.float32))
        infos.append(info)
    return {name: np.array([info[name] for info in infos]) for name in infos[0]}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [ZONE, FLOOR])
def test_the_checker_passes_and_the_shield_prevents_violations(name):
    env = gym.make(name, **({"site": floors.site()} if name == FLOOR else {}))
    check_env(env.unwrapped)
    assert least_cooling(env)["violations"].sum() > 100
    shielded = least_cooling(Shield(env, floors.fitted() if name == FLOOR else None))
    assert len(shielded["kwh"]) == {ZONE: 144, FLOOR: 120}[name]
    assert shielded["violations"].sum() == 0
    assert Source.SHIELD in shielded["source"]
    assert shielded["action"].max() > 0
    with pytest.raises(gym.error.ResetNeeded):
        env.step(env.action_space.sample())
    env.reset()
    with pytest.raises(InputError, match="has 99 numbers"):
        env.step(np.zeros(99))


def test_the_vector_version_resets_itself():
    envs = VectorShield(gym.make_vec(ZONE, num_envs=3, objective="energy"))
    first, _ = envs.reset(seed=0)
    assert len(set(first[:, 2])) == 3
    steps = [envs.step(-np.ones((3, 1))) for _ in range(146)]
    assert [i for i, step in enumerate(steps) if step[3].all()] == [143]
    assert sum(step[4]["kwh"] for step in steps[:144]) == pytest.approx([1416] * 3, abs=30)
    assert not any(step[4]["violations"].any() for step in steps[:144])
    assert steps[144][0][:, 0].tolist() == steps[144][1].tolist() == [0] * 3  # 22 °C again, and no reward
    assert steps[145][0] in envs.observation_space


@pytest.mark.parametrize("name", [ZONE, FLOOR])
def test_stable_baselines_trains_on_it_unchanged(name, tmp_path, monkeypatch):
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path))
    baselines = pytest.importorskip("stable_baselines3")
    agent = baselines.SAC("MlpPolicy", gym.make(name), policy_kwargs={"net_arch": [16]}, batch_size=16).learn(150)
    assert len(agent.ep_info_buffer) == 1
    assert agent.logger.name_to_value["train/n_updates"] == 50
