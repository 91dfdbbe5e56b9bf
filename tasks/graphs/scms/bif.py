"""A fixed Bayesian network is the SCM. Replicates differ in order, samples and interventions."""

import json
from collections.abc import Sequence

import numpy as np
from pydantic import Field

from metatransfer.tasks.common.dags.families import random_permutation
from metatransfer.tasks.core.inputs import Contents, InputFiles, Locate, fingerprint
from metatransfer.tasks.core.random_streams import Key, ReplicateId
from metatransfer.tasks.core.settings import Values
from metatransfer.tasks.files.bif import STANDARD, read_network
from metatransfer.tasks.graphs.scms.base import Node
from metatransfer.tasks.graphs.scms.categorical import dirichlet_table
from metatransfer.tasks.graphs.scms.discrete import DiscreteGraph, Mechanism, row_numbers
from metatransfer.tasks.graphs.scms.hidden import HiddenCauseSettings


class BifSettings(HiddenCauseSettings):
    """`variables` and `categories`, the most states of any variable, are read from the network."""

    network: str = Field(STANDARD[0], description="a standard network, or the path of a BIF file")
    categories: int = Field(
        2, description="N, the number of categories of a variable, or the most that any has"
    )
    pretrain_samples: int = Field(100_000, description="observational samples")


class BifGraph(DiscreteGraph):
    settings_model = BifSettings

    def __init__(self, settings: Values, replicate_id: ReplicateId, contents: Contents) -> None:
        super().__init__(settings)
        entries = json.loads(contents["network"])
        indices = {entry["name"]: index for index, entry in enumerate(entries)}
        columns = random_permutation(replicate_id.structure_key("bif", len(entries)), len(entries))
        self._tables = [np.array(entry["table"]) for entry in entries]
        nodes = []
        for entry, column, table in zip(entries, columns, self._tables, strict=True):
            parents = tuple(indices[name] for name in entry["parents"])
            nodes.append(Node(entry["name"], column, table.shape[1], parents))
        identity = ("bif", fingerprint(contents["network"]))
        self.build(identity, replicate_id, nodes, BifSettings.of(settings).hidden_causes)

    @classmethod
    def load(cls, settings: Values, locate: Locate) -> InputFiles:
        content = read_network(BifSettings.of(settings).network, locate)
        states = [len(entry["table"][0]) for entry in json.loads(content)]
        return InputFiles(
            {"network": content}, {"variables": len(states), "categories": max(states)}
        )

    def draw_mechanism(self, key: Key, parent_states: Sequence[int], states: int) -> Mechanism:
        return dirichlet_table(key, states, 1.0)

    def mechanism(self, index: int) -> Mechanism:
        sizes = self.parent_states(self.nodes[index])
        return lambda values: self._tables[index][row_numbers(values, sizes)]
