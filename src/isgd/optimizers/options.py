"""An optimizer's options, as attributes and as scikit-learn's searches want them."""

import inspect
from typing import Any

from isgd.model.losses import Loss, as_loss


class HasOptions:
    """It follows scikit-learn's conventions, which it imports only when that asks."""

    def __init__(self, loss: str | Loss, **options: Any) -> None:
        self._loss = as_loss(loss)
        self._options = {"loss": loss, **options}

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["_options"][name]
        except KeyError:
            # Also reached when a property finds no model; this repeats its error.
            return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self).get("_options", ()):
            raise AttributeError(f"{name} is fixed. Change it with set_params.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        options = ", ".join(
            f"{name}={value!r}" for name, value in self._options.items()
        )
        return f"{type(self).__name__}({options})"

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments by name. None holds a model, so `deep` is idle.

        >>> from isgd import SGD
        >>> SGD("poisson", 0.1).get_params()["learning_rate"]
        0.1
        """
        parameters = inspect.signature(type(self)).parameters.values()
        named = (p.name for p in parameters if p.kind != p.VAR_KEYWORD)
        return {name: getattr(self, name) for name in named}

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, RegressorTags, Tags, TargetTags

        tags = Tags("regressor", TargetTags(required=True))
        tags.input_tags.sparse = True
        if self._loss.takes_classes:
            tags.estimator_type = "classifier"
            tags.classifier_tags = ClassifierTags(multi_class=False)
        else:
            tags.regressor_tags = RegressorTags()
        return tags
