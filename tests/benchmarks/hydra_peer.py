"""The XOR sweep as a Hydra application, for its Optuna sweeper."""

import hydra
from hydra.core.config_store import ConfigStore

from tests.benchmarks import stock

ConfigStore.instance().store("xor", {"penalty": "none", "lambda1": None, "lambda2": None})


def space(_, trial):
    stock.suggest(trial)


@hydra.main(config_name="xor")
def main(config):
    return stock.tracked({name: value for name, value in config.items() if value is not None}, 32, 100)


if __name__ == "__main__":
    stock.open_mlflow()
    main()
