"""Gets and sets a physics state, and runs forward dynamics on it without the user's control callback."""

import mujoco
import numpy as np

_CONTINUOUS_INTEGRATORS = (
    mujoco.mjtIntegrator.mjINT_EULER.value,
    mujoco.mjtIntegrator.mjINT_RK4.value,
    mujoco.mjtIntegrator.mjINT_IMPLICIT.value,
    mujoco.mjtIntegrator.mjINT_IMPLICITFAST.value,
)
FULL_STATE = mujoco.mjtState.mjSTATE_INTEGRATION.value


def forward(model: mujoco.MjModel, data: mujoco.MjData, *, sensors: bool) -> None:
    """Do as `mj_forward`, with the controls that are in `data`.

    The control callback may keep state, so it must run only for the user's own steps. It is global to the
    process, so it cannot be unset meanwhile either.
    """
    mujoco.mj_fwdPosition(model, data)
    mujoco.mj_fwdVelocity(model, data)
    if sensors:
        mujoco.mj_sensorPos(model, data)
        mujoco.mj_sensorVel(model, data)
        if model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_ENERGY.value:
            mujoco.mj_energyPos(model, data)
            mujoco.mj_energyVel(model, data)
    if model.opt.integrator in _CONTINUOUS_INTEGRATORS:
        mujoco.mj_fwdActuation(model, data)
        mujoco.mj_fwdAcceleration(model, data)
        mujoco.mj_fwdConstraint(model, data)
        if sensors:
            mujoco.mj_sensorAcc(model, data)
    else:
        # The discrete integrator has stages that only a step offers. A step advances only the state,
        # so with that restored, all else is of the present instant.
        state = get_state(model, data)
        mujoco.mj_step2(model, data)
        mujoco.mj_setState(model, data, state, FULL_STATE)


def get_state(model: mujoco.MjModel, data: mujoco.MjData, parts: int = FULL_STATE) -> np.ndarray:
    state = np.empty(mujoco.mj_stateSize(model, parts))
    mujoco.mj_getState(model, data, state, parts)
    return state


def set_state(model: mujoco.MjModel, data: mujoco.MjData, state: np.ndarray, parts: int = FULL_STATE) -> None:
    """Also bring poses and MJCF sensors up to date, without changing what the next step does."""
    mujoco.mj_setState(model, data, state, parts)
    forward(model, data, sensors=True)
    mujoco.mj_setState(model, data, state, parts)
