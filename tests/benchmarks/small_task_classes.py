"""The same models as tasks."""

from small_tasks import CLASSES, MODELS, split_of
from torch import nn

from trainables.task import TensorTask


class Shallow(TensorTask):
    def data(self, split):
        return split_of(type(self).__name__, split)

    def features(self):
        return MODELS[type(self).__name__][1]()

    def head(self):
        return nn.Linear(MODELS[type(self).__name__][2], CLASSES)


class Mlp(Shallow):
    pass


class Convnet(Shallow):
    pass


class Recurrent(Shallow):
    pass
