"""Opens and composes a stage, once its size is known to be within the limit, and reads its metadata."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Ar, Pcp, Sdf, Tf, Usd, UsdGeom, UsdUtils

from tickcam.errors import SceneError
from tickcam.file_changes import Fingerprint, file_fingerprint
from tickcam.scene.formats.usd.detection import SNIFFED_BYTES, describe_other_content, suffix_of_content

# A few lines of references to references can stand for more prims than any machine holds.
PRIMS_MAX = 1_000_000
NESTING_MAX = 200
_SUBLAYERS_MAX = 10_000

_VERSION_MIN = (0, 26, 3)  # The first with the schemas of particle fields.
_MESSAGE_CHARACTERS_MAX = 300
_MISSING_LAYER_ERRORS = (Pcp.ErrorInvalidAssetPath, Pcp.ErrorInvalidSublayerPath)


class ComposedStage:
    """A stage with its payloads loaded, read at its first frame."""

    def __init__(self, path: Path, scratch: Path) -> None:
        if Usd.GetVersion() < _VERSION_MIN:
            version = ".".join(map(str, Usd.GetVersion()[1:]))
            raise SceneError(f"reading USD needs usd-core 26.3 or later, not {version}. Upgrade it.")
        self.files: dict[str, Fingerprint] = {}
        self.warnings: list[str] = []
        self._scratch = scratch
        self.watch(str(path))
        root = _open_root_layer(path, scratch)
        # The counter holds the layers open, so that none is parsed twice.
        counter = _PrimCounter(self)
        if counter.count(root) > PRIMS_MAX:
            raise SceneError(
                f"its references and instances expand to over {PRIMS_MAX:,} prims, which is the limit. "
                "Export a part of it, or merge its meshes."
            )
        self.usd = Usd.Stage.Open(root, Usd.Stage.LoadAll)
        for error in self.usd.GetCompositionErrors():
            is_missing = isinstance(error, _MISSING_LAYER_ERRORS)
            remedy = "Put that file where the stage expects it" if is_missing else "Fix the stage"
            raise SceneError(f"it cannot be composed: {_one_line(str(error))}. {remedy}.")
        for layer in self.usd.GetUsedLayers():
            if layer.realPath and layer != root:
                self.watch(layer.realPath)
        has_range = self.usd.HasAuthoredTimeCodeRange()
        self.time = Usd.TimeCode(self.usd.GetStartTimeCode()) if has_range else Usd.TimeCode.EarliestTime()
        self.states_unit = UsdGeom.StageHasAuthoredMetersPerUnit(self.usd)
        self.meters_per_unit = UsdGeom.GetStageMetersPerUnit(self.usd)
        if not 0 < self.meters_per_unit < math.inf:
            raise SceneError(f"its metersPerUnit is {self.meters_per_unit:g}. Give a number above 0.")
        axis = UsdGeom.GetStageUpAxis(self.usd)
        if axis not in ("Y", "Z"):
            raise SceneError(f'its upAxis is "{axis}". Give "Y" or "Z".')
        self.up = f"+{axis.lower()}"

    def watch(self, resolved_path: str) -> None:
        """Take the fingerprint of a file that is about to be read, or of the usdz that holds it."""
        name = Ar.SplitPackageRelativePathOuter(resolved_path)[0] or resolved_path
        if name not in self.files:
            if not os.path.isfile(name):
                raise SceneError(f"{name} is missing, or is a folder, a pipe or a device. Check the path.")
            self.files[name] = file_fingerprint(name)

    @property
    def stored_bytes(self) -> int:
        return sum(map(os.path.getsize, self.files))

    def array(self, attribute: Usd.Attribute, width: int | None = None) -> np.ndarray | None:
        """Return an array attribute as (N,) or (N, width) numbers, or None if it has no value."""
        value = attribute.Get(self.time) if attribute else None
        return None if value is None else checked_array(value, width, attribute.GetPath())

    def write_usdz(self, out: str) -> None:
        root = self.usd.GetRootLayer().identifier
        if not os.path.isfile(root):  # It was opened under another suffix than its own.
            root = str(self._scratch / "flattened.usdc")
            self.usd.Export(root)
        UsdUtils.CreateNewUsdzPackage(Sdf.AssetPath(root), out)
        if not os.path.isfile(out):
            raise SceneError(f"usd-core could not pack it as {out}. Check that folder.")


def checked_array(value: Any, width: int | None, where: object) -> np.ndarray:
    """A layer may declare an attribute with any type, whatever its schema says."""
    array = np.asarray(value)
    if array.dtype.kind not in "fiu" or array.ndim == 0 or array.shape[1:] != ((width,) if width else ()):
        wanted = f"vectors of {width} numbers" if width else "numbers"
        raise SceneError(f"{where} is no array of {wanted}. Export it again.")
    return array


def describe_error(error: Tf.ErrorException) -> str:
    """Return usd-core's first complaint, without the place in its own source."""
    return _one_line(getattr(error.args[0], "commentary", str(error)))


def _one_line(text: str) -> str:
    return " ".join(text.split())[:_MESSAGE_CHARACTERS_MAX].rstrip(".")


def _open_root_layer(path: Path, scratch: Path) -> Sdf.Layer:
    with path.open("rb") as file:
        start = file.read(SNIFFED_BYTES)
    suffix = suffix_of_content(start)
    if suffix is None:
        raise SceneError(describe_other_content(start))
    if path.suffix == suffix or (path.suffix == ".usd" and suffix != ".usdz"):
        layer = Sdf.Layer.FindOrOpen(str(path))
    else:
        # usd-core picks its parser by the suffix.
        link = scratch / f"root{suffix}"
        link.symlink_to(path)
        layer = Sdf.Layer.FindOrOpen(str(link))
        if layer and suffix != ".usdz":
            layer.identifier = f"{path}{suffix}"  # So that relative references start from the real folder.
    if not layer:
        raise SceneError("it is cut off or damaged: usd-core cannot open it. Export it again.")
    return layer


class _PrimCounter:
    """Counts the prims that a layer would compose to, in time that follows the size of the files.

    It is an estimate from above: every opinion about a prim counts, and so does the largest variant of a set.
    """

    def __init__(self, stage: ComposedStage) -> None:
        self._stage = stage
        self._stacks: dict[str, list[Sdf.Layer]] = {}
        self._counts: dict[tuple[str, Sdf.Path], int] = {}

    def count(self, root: Sdf.Layer) -> int:
        self._stacks[root.identifier] = self._with_sublayers(root)
        return self._count_site(root.identifier, Sdf.Path.absoluteRootPath, 0)

    def _with_sublayers(self, root: Sdf.Layer) -> list[Sdf.Layer]:
        """Return a layer stack. As in composition, a layer counts as often as it is included."""
        stack = []
        pending: list[tuple[Sdf.Layer, tuple[Sdf.Layer, ...]]] = [(root, ())]
        while pending:
            layer, including = pending.pop()
            stack.append(layer)
            if len(stack) > _SUBLAYERS_MAX:
                raise SceneError(f"it has over {_SUBLAYERS_MAX:,} sublayers, which is the limit. Flatten it.")
            sublayers = (self._open(layer.ComputeAbsolutePath(name)) for name in layer.subLayerPaths)
            chain = (*including, layer)
            pending += [(each, chain) for each in sublayers if each and each not in chain]
        return stack

    def _open(self, identifier: str) -> Sdf.Layer | None:
        """Return None for a layer that is missing or damaged. Composition reports it, if it is needed."""
        resolved = Ar.GetResolver().Resolve(identifier).GetPathString()
        if not resolved:
            return None
        self._stage.watch(resolved)
        try:
            return Sdf.Layer.FindOrOpen(identifier)
        except Tf.ErrorException:
            return None

    def _count_site(self, stack: str, path: Sdf.Path, depth: int) -> int:
        if (stack, path) not in self._counts:
            self._counts[stack, path] = 0  # This ends a cycle, which composition reports.
            specs = [layer.GetPrimAtPath(path) for layer in self._stacks[stack]]
            self._counts[stack, path] = sum(self._count_spec(stack, each, depth) for each in specs if each)
        return self._counts[stack, path]

    def _count_spec(self, stack: str, spec: Sdf.PrimSpec, depth: int) -> int:
        """Count what lies below a prim."""
        if depth > NESTING_MAX:
            raise SceneError(f"it nests prims and references over {NESTING_MAX} deep. Flatten it.")
        count = 0
        for child in spec.nameChildren:
            count += 1 + self._count_spec(stack, child, depth + 1)
        for variant_set in spec.variantSets.values():
            variants = variant_set.variants.values()
            count += max((self._count_spec(stack, each.primSpec, depth + 1) for each in variants), default=0)
        for target_stack, target_path in self._arcs(stack, spec):
            count += 1 + self._count_site(target_stack, target_path, depth + 1)
        return count

    def _arcs(self, stack: str, spec: Sdf.PrimSpec) -> Iterator[tuple[str, Sdf.Path]]:
        """Yield the layer stack and the prim that each of a prim's composition arcs leads to."""
        for key in spec.ListInfoKeys():
            if key in ("inheritPaths", "specializes"):
                yield from ((stack, path) for path in spec.GetInfo(key).GetAppliedItems())
            elif key in ("references", "payload"):
                for arc in spec.GetInfo(key).GetAppliedItems():
                    target = spec.layer.ComputeAbsolutePath(arc.assetPath) if arc.assetPath else stack
                    if target not in self._stacks:
                        layer = self._open(target)
                        self._stacks[target] = self._with_sublayers(layer) if layer else []
                    if self._stacks[target]:
                        yield target, arc.primPath or self._stacks[target][0].GetDefaultPrimAsPath()
