"""Pictures from MuJoCo's own OpenGL renderer, through EGL, whatever `MUJOCO_GL` was at import."""

import functools

import mujoco
import numpy as np
import pytest


@functools.cache
def _context():
    """Return a headless context, or the reason why there is none."""
    try:
        from mujoco import egl

        return egl.GLContext(1, 1)
    except Exception as error:  # PyOpenGL fails in many ways where a driver is missing.
        return f"no headless OpenGL through EGL: {error!r}"


def _scene(model, data, camera, groups=(0, 1, 2), sites=()):
    mujoco.mj_forward(model, data)
    scene = mujoco.MjvScene(model, model.ngeom + 1000)
    options = mujoco.MjvOption()
    options.geomgroup[:] = np.isin(range(6), groups)
    options.sitegroup[:] = np.isin(range(6), sites)
    # Without its vertices, MuJoCo 3.3.7 draws a rope as open tubes.
    options.flags[mujoco.mjtVisFlag.mjVIS_FLEXVERT] = (model.flex_dim == 1).any()
    mujoco.mjv_updateScene(model, data, options, None, camera, mujoco.mjtCatBit.mjCAT_ALL, scene)
    return scene


def renderer_picture(model, data, name, width, height, **groups):
    """Return what `mujoco.Renderer` shows through a camera of the model."""
    fixed = mujoco.MjvCamera()
    fixed.type = mujoco.mjtCamera.mjCAMERA_FIXED
    fixed.fixedcamid = model.camera(name).id
    return _render(model, _scene(model, data, fixed, **groups), width, height)


def mujoco_picture(model, data, view, shadows=False):
    """Return what `mujoco.Renderer` shows of a centred view with fx = fy."""
    _, down, forward, eye = view.T_world_camera[:3].T
    free = mujoco.MjvCamera()  # It places the headlight and the centre of infinite planes.
    free.lookat = eye + forward
    free.distance = 1
    free.azimuth, free.elevation = np.degrees([np.arctan2(forward[1], forward[0]), np.arcsin(forward[2])])
    scene = _scene(model, data, free)
    half_height = view.clip_m * view.height / 2 / view.fy
    for camera in scene.camera:
        camera.pos = eye
        camera.forward = forward
        camera.up = -down
        camera.frustum_near = view.clip_m
        camera.frustum_center = 0
        camera.frustum_width = 0
        camera.frustum_bottom, camera.frustum_top = -half_height, half_height
    return _render(model, scene, view.width, view.height, shadows)


def _render(model, scene, width, height, shadows=False):
    """Render with reflections and multisampling off."""
    context = _context()
    if isinstance(context, str):
        pytest.skip(context)
    context.make_current()
    model.vis.global_.offwidth, model.vis.global_.offheight = width, height
    shadowsize = model.vis.quality.shadowsize
    model.vis.quality.offsamples = 0
    model.vis.quality.shadowsize = 2048 if shadows else 0
    scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = shadows
    scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = 0
    renderer = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
    model.vis.quality.shadowsize = shadowsize
    try:
        viewport = mujoco.MjrRect(0, 0, width, height)
        rgb = np.empty((height, width, 3), np.uint8)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, renderer)
        mujoco.mjr_render(viewport, scene, renderer)
        mujoco.mjr_readPixels(rgb, None, viewport, renderer)
    finally:
        renderer.free()
    return rgb[::-1]
