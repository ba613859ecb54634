"""A controller compiled for one step at a time, with NumPy in and out."""

from typing import Any

import jax
import numpy as np

from coldaisle.controllers import REFRESH_STEPS, Command, Controller, Info, Observation
from coldaisle.controllers.interface import OBSERVED


@jax.jit
def _init(controller: Controller, observation: Observation, seed: int) -> Any:
    return controller.init(observation, jax.random.key(seed))


@jax.jit
def _step(controller: Controller, state: Any, observation: Observation) -> tuple[Any, Command, Info]:
    return controller.step(state, observation)


@jax.jit
def _refresh(controller: Controller, state: Any) -> tuple[Controller, Any]:
    return controller.refresh(state)


class Stepper:
    """Holds a controller's state from one observation to the next."""

    def __init__(self, controller: Controller, seed: int = 0) -> None:
        self.controller = jax.device_put(controller)
        self._seed, self._state, self._steps = seed % 2**31, None, 0

    def compile(self, ahus: int) -> "Stepper":
        """Compile everything now, so that nothing compiles while devices wait. Equal shapes never compile again."""
        trial = Stepper(self.controller)
        for _ in range(REFRESH_STEPS + 1):
            trial.step(Observation(np.ones((len(OBSERVED), ahus), np.float32)))  # type: ignore[arg-type]
            trial.tidy()
        return self

    def step(self, observation: Observation) -> tuple[np.ndarray, Info]:
        if not self._steps:
            self._state = _init(self.controller, observation, self._seed)
        self._state, command, info = _step(self.controller, self._state, observation)
        self._steps += 1
        return np.asarray(command), info

    def tidy(self) -> None:
        """Do the controller's slow work if it is due. Call it after each step's write."""
        if self._steps % REFRESH_STEPS == 0:
            self.controller, self._state = _refresh(self.controller, self._state)
