"""Ground truths on a graph from one of the families."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from tasks.dags.families import Structure
from tasks.graph.scms.base import GraphSCM, Node
from tasks.inputs import Contents
from tasks.settings import Values
from tasks.streams import Address

MAX_STATES = 1000


class Shape(Structure):
    categories: int = Field(10, ge=2, le=MAX_STATES)


class Generated(GraphSCM):
    settings_model: ClassVar[type[Shape]] = Shape

    def __init__(self, settings: Values, address: Address, contents: Contents) -> None:
        own = self.settings_model.of(settings)
        edges, columns = own.draw(address)
        nodes = [
            Node(f"x{column}", column, own.categories, tuple(np.flatnonzero(edges[:, place])))
            for place, column in enumerate(columns)
        ]
        self.build(("graph", settings["scm"], own.identity()), address, nodes)
