"""Finds the geometric prims (gprims) that a stage shows, and every place where it shows each."""

import numpy as np
from pxr import Sdf, Usd, UsdGeom

from tickcam.errors import SceneError
from tickcam.scene.formats.usd.stage import NESTING_MAX, ComposedStage

# Each becomes a geom. Point instancers of point instancers multiply.
PLACEMENTS_MAX = 100_000

# A gprim, and (N, 4, 4) transforms from its frame.
PlacedGprim = tuple[Usd.Prim, np.ndarray]

# Not the default predicate: a point instancer's prototypes usually lie under an `over` or a `class`.
_CHILDREN = Usd.TraverseInstanceProxies(Usd.PrimIsActive)
_DRAWN_PURPOSES = ("default", "render")


def visible_gprims(stage: ComposedStage) -> list[PlacedGprim]:
    """Return each visible gprim with its `T_stage_gprim`, in the stage's own units and axes."""
    return _Traversal(stage).below(stage.usd.GetPseudoRoot(), "default")


def _check_placements(count: int) -> None:
    if count > PLACEMENTS_MAX:
        raise SceneError(
            f"it places over {PLACEMENTS_MAX:,} meshes or splats, counting each instance, which is the "
            "limit. Export a part of it, or merge them."
        )


class _Traversal:
    def __init__(self, stage: ComposedStage) -> None:
        self._stage = stage
        self._prototypes: dict[tuple[Sdf.Path, str], list[PlacedGprim]] = {}
        self._open_prototypes: list[Sdf.Path] = []

    def below(self, root: Usd.Prim, purpose: str) -> list[PlacedGprim]:
        """Return the gprims of a subtree, in the frame of its root's parent."""
        found: list[PlacedGprim] = []
        count = 0
        pending = [(root, np.eye(4), purpose)]
        while pending:
            prim, T_root_parent, purpose = pending.pop()
            imageable = UsdGeom.Imageable(prim)
            if imageable:
                if imageable.GetVisibilityAttr().Get(self._stage.time) == "invisible":
                    continue
                if imageable.GetPurposeAttr().HasAuthoredValue():
                    purpose = imageable.GetPurposeAttr().Get()
            T_root_prim = self._transform(prim, T_root_parent)
            is_instancer = prim.IsA(UsdGeom.PointInstancer)
            if purpose in _DRAWN_PURPOSES and (is_instancer or prim.IsA(UsdGeom.Gprim)):
                placed = self._instances(prim, purpose) if is_instancer else [(prim, np.eye(4)[None])]
                count += sum(len(T_prim_gprim) for _, T_prim_gprim in placed)
                _check_placements(count)
                found += [(gprim, T_root_prim @ T_prim_gprim) for gprim, T_prim_gprim in placed]
            if not is_instancer:  # What lies below one is drawn only as its prototype.
                children = reversed(prim.GetFilteredChildren(_CHILDREN))
                pending += [
                    (child, T_root_prim, purpose)
                    for child in children
                    if child.GetSpecifier() == Sdf.SpecifierDef
                ]
        return found

    def _transform(self, prim: Usd.Prim, T_root_parent: np.ndarray) -> np.ndarray:
        xformable = UsdGeom.Xformable(prim)
        if not xformable:
            return T_root_parent
        # USD's matrices act on row vectors.
        T_parent_prim = np.array(xformable.GetLocalTransformation(self._stage.time)).T
        if not np.isfinite(T_parent_prim).all():
            raise SceneError(f"the transform of {prim.GetPath()} has a NaN or an infinity. Fix or remove it.")
        return T_parent_prim if xformable.GetResetXformStack() else T_root_parent @ T_parent_prim

    def _instances(self, prim: Usd.Prim, purpose: str) -> list[PlacedGprim]:
        """Return the gprims that a point instancer places, in its own frame."""
        instancer = UsdGeom.PointInstancer(prim)
        time = self._stage.time
        indices = self._stage.array(instancer.GetProtoIndicesAttr())
        if indices is None or not len(indices):
            return []
        _check_placements(len(indices))
        matrices = instancer.ComputeInstanceTransformsAtTime(
            time, time, instancer.ExcludeProtoXform, instancer.IgnoreMask
        )
        # usd-core would go on without an array of the wrong length.
        optional = (prim.GetAttribute(name).Get(time) for name in ("orientations", "orientationsf", "scales"))
        lengths = {len(matrices), *(len(each) for each in optional if each)}
        if lengths != {len(indices)} or not np.isfinite(matrices).all():
            raise SceneError(
                f"the point instancer {prim.GetPath()} lacks a prototype, or a finite position, orientation "
                f"or scale, for some of its {len(indices):,} instances. Export it again."
            )
        T_instancer_instance = np.array(matrices).transpose(0, 2, 1)
        mask = instancer.ComputeMaskAtTime(time)
        shown = np.array(mask, bool) if len(mask) == len(indices) else np.ones(len(indices), bool)
        targets = instancer.GetPrototypesRel().GetTargets()
        found = []
        count = 0
        for index in np.unique(indices[shown]).tolist():
            chosen = T_instancer_instance[shown & (indices == index)]
            for gprim, T_instance_gprim in self._prototype(targets[index], purpose):
                count += len(chosen) * len(T_instance_gprim)
                _check_placements(count)
                found.append((gprim, (chosen[:, None] @ T_instance_gprim).reshape(-1, 4, 4)))
        return found

    def _prototype(self, path: Sdf.Path, purpose: str) -> list[PlacedGprim]:
        if (path, purpose) not in self._prototypes:
            prim = self._stage.usd.GetPrimAtPath(path)
            if not prim:
                raise SceneError(
                    f"a point instancer's prototype {path} is not in the stage. Export it again."
                )
            if path in self._open_prototypes or len(self._open_prototypes) > NESTING_MAX:
                raise SceneError(
                    f"the prototype {path} instances itself, or nests over {NESTING_MAX} deep. Fix the stage."
                )
            self._open_prototypes.append(path)
            self._prototypes[path, purpose] = self.below(prim, purpose) if prim.IsActive() else []
            self._open_prototypes.pop()
        return self._prototypes[path, purpose]
