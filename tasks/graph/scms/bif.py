"""A fixed Bayesian network. Replicates differ in their node order, samples and interventions."""

import json
from collections.abc import Sequence

import numpy as np

from tasks.dags.families import shuffled
from tasks.graph.scms.base import GraphSCM, Mechanism, Node, row_numbers
from tasks.graph.scms.bif_file import STANDARD, read_network
from tasks.graph.scms.categorical import dirichlet_table
from tasks.inputs import Contents, Inputs, Locate, fingerprint
from tasks.settings import Settings, Values
from tasks.streams import Address, Key


class Network(Settings):
    """`variables` and `categories`, the most states of any variable, are read from the network."""

    network: str = STANDARD[0]
    categories: int = 2
    pretrain_samples: int = 100_000


class Bif(GraphSCM):
    settings_model = Network

    def __init__(self, settings: Values, address: Address, contents: Contents) -> None:
        entries = json.loads(contents["network"])
        places = {entry["name"]: place for place, entry in enumerate(entries)}
        columns = shuffled(address.structure("bif", len(entries)), len(entries))
        self._tables = [np.array(entry["table"]) for entry in entries]
        nodes = [
            Node(
                entry["name"],
                column,
                table.shape[1],
                tuple(map(places.__getitem__, entry["parents"])),
            )
            for entry, column, table in zip(entries, columns, self._tables, strict=True)
        ]
        self.build(("bif", fingerprint(contents["network"])), address, nodes)

    @classmethod
    def load(cls, settings: Values, locate: Locate) -> Inputs:
        content = read_network(Network.of(settings).network, locate)
        states = [len(entry["table"][0]) for entry in json.loads(content)]
        return Inputs({"network": content}, {"variables": len(states), "categories": max(states)})

    def draw(self, key: Key, parents: Sequence[int], states: int) -> Mechanism:
        return dirichlet_table(key, states, 1.0)

    def mechanism(self, place: int) -> Mechanism:
        table, sizes = self._tables[place], self.parent_states(self.nodes[place])
        return lambda values: table[row_numbers(values, sizes)]
