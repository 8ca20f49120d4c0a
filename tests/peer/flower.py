"""Baton's rules end five rounds where Flower's strategies do, in Flower's own simulation."""

import unittest

import numpy as np
from federation import ROUNDS, SIZES, Federation
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp, strategy
from flwr.simulation import run_simulation

ALL = {"fraction_evaluate": 0, "min_available_nodes": len(SIZES), "min_train_nodes": len(SIZES)}
MOMENTUM = {"type": "sgd", "lr": 0.7, "momentum": 0.9}
RULES = {
    "avg": ({}, strategy.FedAvg(**ALL)),
    "prox": ({"proximal": 0.5}, strategy.FedProx(proximal_mu=0.5, **ALL)),
    "avgm": ({"server_optimizer": MOMENTUM}, strategy.FedAvgM(server_learning_rate=0.7, server_momentum=0.9, **ALL)),
    "adam": ({"server_optimizer": "adam"}, strategy.FedAdam(**ALL)),
    "yogi": ({"server_optimizer": "yogi"}, strategy.FedYogi(**ALL)),
    "median": ({"aggregate": "median"}, strategy.FedMedian(**ALL)),
    "trimmed": ({"aggregate": "trimmed_mean"}, strategy.FedTrimmedAvg(**ALL)),
}


class Flower(Federation):
    def test_each_rule_with_its_defaults(self):
        client, server, results = ClientApp(), ServerApp(), {}
        trainer = Federation()
        trainer.data = self.data

        @client.train()
        def train(message, context):
            index, (start,) = context.node_config["partition-id"], message.content["arrays"].to_numpy_ndarrays()
            mu = message.content["config"].get("proximal-mu", 0)
            weights = trainer.turn(index, start, correction=lambda own: mu * (own - start))
            reply = {"arrays": ArrayRecord([weights]), "metrics": MetricRecord({"num-examples": SIZES[index]})}
            return Message(RecordDict(reply), reply_to=message)

        @server.main()
        def serve(grid, _):
            for name, (_, rule) in RULES.items():
                (results[name],) = rule.start(
                    grid, ArrayRecord([np.array(self.first)]), ROUNDS
                ).arrays.to_numpy_ndarrays()

        run_simulation(server, client, len(SIZES), backend_config={"client_resources": {"num_cpus": 1}})
        for name, (keys, _) in RULES.items():
            with self.subTest(name):
                self.federate(name, **keys)
                self.expect_weights(name, results[name])


if __name__ == "__main__":
    unittest.main()
