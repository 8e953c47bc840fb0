"""Training a routed dehazer: its classifier, and each expert on the haze of its own class."""

import logging
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_shards.errors import InputError
from lightning_modules.dehazer import Dehazer
from lightning_modules.distributed import ranks
from lightning_modules.methods import METHODS
from lightning_modules.methods.adversarial import Adversarial
from lightning_modules.methods.base import TrainingMethod
from lightning_modules.methods.supervised import Distilled, Supervised
from lightning_modules.networks.chain import Chain
from lightning_modules.networks.routed import CLASSES, Routed
from lightning_modules.tensors import Pairs

logger = logging.getLogger(__name__)


def _router(dehazer: Dehazer) -> Routed:
    if isinstance(dehazer, Chain) and dehazer.before is not None:
        raise InputError(
            "an enhancer before `routed` would change the haze that it measures. Put `before` in an expert.",
            ("model", "before"),
        )
    router = dehazer.network if isinstance(dehazer, Chain) else dehazer
    assert isinstance(router, Routed)
    return router


@METHODS.register("classifier")
class Classifier(TrainingMethod):
    """Trains the classifier with cross-entropy on both images of each pair. Clear images are `none`."""

    def learner(self) -> nn.Module:
        return _router(self.dehazer).classifier

    def loss(self, pairs: Pairs) -> Tensor:
        images, classes = self.network.examples(pairs.hazy, pairs.clear)
        with self.autocast():
            logits = self.learner()(images)
        return F.cross_entropy(logits.float(), classes)


class Expert(TrainingMethod):
    """Trains an expert on only the crops of its haze class. A batch with no such crop is skipped."""

    selects_crops = True

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._route = self.stage.part.partition("_")[0]
        self._has_learnt = False

    def select(self, pairs: Pairs) -> Pairs:
        router = _router(self.dehazer)
        if not router.specialise:
            return pairs
        own = router.true_classes(pairs.hazy, pairs.clear) == CLASSES.index(self._route)
        rows = own if own.any() else slice(1)
        return Pairs(pairs.hazy[rows], pairs.clear[rows], pairs.share * int(own.sum()) / len(own))

    def chain(self) -> Dehazer:
        return _router(self.dehazer).experts[self._route]

    def update(self, batch: list[Pairs]) -> Tensor | None:
        shares = ranks.summed(torch.tensor([pairs.share for pairs in batch], dtype=torch.float64)).tolist()
        if not (total := sum(shares)):
            return None
        self._has_learnt = True
        own = [pairs for pairs, share in zip(batch, shares, strict=True) if share]
        return super().update([pairs._replace(share=pairs.share / total) for pairs in own])

    def on_train_end(self) -> None:
        if not self._has_learnt:
            logger.warning(
                "No crop had %s haze, so that expert learnt nothing. Add such a source to its mixture, "
                "or change `model.dense_above`.",
                self._route,
            )


@METHODS.register("supervised_expert")
class SupervisedExpert(Expert, Supervised):
    pass


@METHODS.register("distilled_expert")
class DistilledExpert(Expert, Distilled):
    pass


@METHODS.register("adversarial_expert")
class AdversarialExpert(Expert, Adversarial):
    pass
