"""The back end's face: loads a world, and draws batches of views into new arrays."""

from collections.abc import Sequence

from tickcam.errors import InputError
from tickcam.render.backend import MeshImage, View
from tickcam.render.mesh.pyrender.context import Context
from tickcam.render.mesh.pyrender.graph import Graph
from tickcam.render.mesh.pyrender.passes import Passes
from tickcam.render.mesh.validation import check_view
from tickcam.scene.assets import Assets
from tickcam.scene.world import World


class PyrenderMeshes:
    def __init__(self) -> None:
        self._context = Context()
        self.version, self.hardware = "3", self._context.renderer
        with self._context.current():
            self._passes = Passes(self._context)

    def load(self, world: World, assets: Assets) -> "PyrenderScene":
        with self._context.current():
            return PyrenderScene(self._context, self._passes, Graph(self._context, world, assets))


class PyrenderScene:
    def __init__(self, context: Context, passes: Passes, graph: Graph) -> None:
        self._context, self._passes, self._graph = context, passes, graph

    def draw(self, views: Sequence[View]) -> list[MeshImage]:
        for view in views:
            self._check(view)
        with self._context.current():
            return [self._passes.draw(self._graph, view) for view in views]

    def _check(self, view: View) -> None:
        left, top, columns, rows = view.rect
        if max(view.width, view.height) > self._context.side_max:
            raise InputError(
                f"An image of {view.width} by {view.height} is past {self._context.renderer}'s limit of "
                f'{self._context.side_max} a side. Make it smaller, or choose mesh="cpu".'
            )
        if min(view.rect) < 0 or left + columns > view.width or top + rows > view.height:
            raise InputError(f"The rectangle {view.rect} leaves its image of {view.width} by {view.height}.")
        check_view(view, self._graph.entities_used)
