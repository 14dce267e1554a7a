"""What earlier versions stored. `upgraded` brings plain state to today's format.

Pickles of commit 7c9e9db held no plain state. They name private modules and classes. An
import hook answers for those names with inert records, whether or not the module still
exists, and `migrated` turns the records into the plain state of format version 1.
Nothing here follows today's code, so no live class may take one of these names at its
old path.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

import numpy as np

from isgd.saving.public import public_object


class _Attributes:
    """Was an ordinary object."""

    name: str  # of a loss


class _Arguments(tuple[Any, ...]):
    """Was a named tuple, or an object that was rebuilt from its arguments."""

    def __new__(cls, *arguments: Any) -> Self:
        return super().__new__(cls, arguments)


class _Stream:
    """Was pickled as `Stream.restore(plain state)`."""

    restore = dict


_LOSSES = {
    "SquaredError": "squared_error",
    "Hinge": "hinge",
    "LogLoss": "log_loss",
    "Poisson": "poisson",
    "Gamma": "gamma",
}
_PAST = "n_rows total_weight objective offset_mean label_mean mean variance density"
_EVIDENCE = "sums centre ridge n_rows fit_intercept streamed largest_label"
_SUMS = "bread meat target lean shares"
_RIDGE = "l2 squared_scale fading"

# What each old name stands for. None is the public object of that name.
OLD_NAMES: dict[str, dict[str, type | None]] = {
    "isgd.estimators.classifier": {"ISGDClassifier": None},
    "isgd.estimators.cv": {"ISGDClassifierCV": None, "ISGDRegressorCV": None},
    "isgd.estimators.regressor": {"ISGDRegressor": None},
    "isgd.exceptions": {"DivergenceError": None, "InferenceError": None},
    "isgd.inference.evidence": {"Evidence": _Arguments, "Ridge": _Arguments},
    "isgd.inference.sums": {"Sandwich": _Arguments},
    "isgd.inference.table": {"Table": str},
    "isgd.losses": {"Huber": None, "Quantile": None, "Tweedie": None}
    | {old: type(old, (_Attributes,), {"name": new}) for old, new in _LOSSES.items()},
    "isgd.optimizers.base": {"NotTrainedError": None},
    "isgd.optimizers.explicit": {"GradientDescent": None, "SGD": None},
    "isgd.optimizers.ftrl": {"FTRL": None, "Leader": _Arguments, "Rule": _Arguments},
    "isgd.optimizers.implicit": {"ImplicitSGD": None},
    "isgd.optimizers.lazy": {"LazyLearner": _Attributes},
    "isgd.optimizers.rule": {"Rule": _Arguments},
    "isgd.saving.models": {"load": None},
    "isgd.schedules": {"InversePower": None, "InverseTime": None},
    "isgd.stream.learner": {"Stream": _Stream},
    "isgd.stream.sequel": {"Past": _Arguments},
    "isgd.truncation": {"SimpleTruncation": None, "TruncatedGradient": None},
}
_OLD_MODULES = {*OLD_NAMES, *(module.rpartition(".")[0] for module in OLD_NAMES)}


def upgraded(snapshot: dict[str, Any], version: int) -> dict[str, Any]:
    """Plain state of that format version, in today's."""
    if version == 1:
        snapshot, options = dict(snapshot), snapshot["options"]
        if snapshot.get("stream") is not None:
            snapshot["stream"] = _stream(snapshot["stream"])
        if snapshot.get("learner") is not None:
            snapshot["learner"] = _learner(snapshot["learner"], options)
        if "fold_scores_" in snapshot.get("fitted", ()):
            snapshot["fitted"] = _cross_validated(snapshot["fitted"], options)
    if version <= 2 and (stream := snapshot.get("stream")) and stream["hessian"]:
        stream = stream | {"hessian": _hessian(stream["hessian"])}
        snapshot = snapshot | {"stream": stream}
    return snapshot


def _hessian(old: dict[str, Any]) -> dict[str, Any]:
    """It held no row. Its sum of scores follows exactly if the weights were equal."""
    ratio = old["shares"] / (old["squared_shares"] or np.inf)
    held = dict.fromkeys(["held_weight", "held_y", "held_offset", "other_mass"], 0.0)
    vectors = {"held_x": 0 * old["theta"], "score_sum": old["cross"] * ratio}
    return old | held | vectors | {"delay": 0.0, "saturation": 0.0}


def _learner(old: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Without the model of one step before, which was a first guess at the root.

    All but FTRL kept its intercept. `ImplicitSGD` kept its weights too, for up to 16
    columns and a loss whose root has no closed form.
    """
    if "ledger" not in (arrays := dict(old["arrays"])):
        return old
    arrays["scalars"] = np.delete(arrays["scalars"], 6, axis=0)
    loss = getattr(options["loss"], "name", options["loss"])
    is_searched = loss in ("log_loss", "poisson", "gamma", "tweedie")
    if "root_finder" in options and is_searched and old["n_columns"] <= 16:
        # Only the stamps, which come with a ledger, lay behind that plane.
        plane = -2 if len(arrays["ledger"]) else -1
        arrays["columns"] = np.delete(arrays["columns"], plane, axis=0)
    return old | {"arrays": arrays}


@np.errstate(all="ignore")  # a score may be infinite, and one fold gives NaN
def _cross_validated(old: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """It had one `l1_ratio`, and kept no weights of folds."""
    scores = old["fold_scores_"]
    errors = np.sqrt(scores.var(axis=1) / (scores.shape[1] - 1))
    return {"l1_ratio_": options.get("l1_ratio", 1.0), "score_errors_": errors} | old


def _stream(old: dict[str, Any]) -> dict[str, Any]:
    """A wide model that predicts the same, and has not yet watched for drift."""
    rule, totals, table = dict(old["rule"]), dict(old["totals"]), old["table"]
    rule |= {"auto_alpha": rule.pop("fading"), "half_life": None, "inference": False}
    weight = totals["weight"]
    ridge = weight / max(weight * totals["weight_unit"], totals["rows"], 1e-300)
    totals |= {
        "mass": weight,
        "count": totals["rows"],
        "growth": 1.0,
        "emphasis": 1.0,
        "n_centred": len(old["centred"]),
        "log_boost": totals.pop("caution"),
        "averaging_power": totals.pop("lateness"),
        "auto_ridge": ridge * rule["auto_alpha"],
        "auto_ridge_lag": 0.0,
        # The rows so far stand in for the last window, until two more have passed.
        "losses": [totals["loss"], 0.0, totals.pop("loss")],
        "scored": [totals["scored"], 0.0, totals["scored"]],
        "window_rows": 0.0,
        "has_followed": 0.0,
    }
    return old | {
        "rule": rule,
        "totals": totals,
        # Each output had its own copy of the column's scales.
        "table": np.concatenate([table[:, :1, 4:], table[:, :, :4]], axis=1),
        **dict.fromkeys(["hessian", "members", "recent", "watch", "blend"]),
    }


def migrated(
    old: dict[str, Any], parameters: Sequence[str]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """An old `__dict__` as plain state, and the attributes that a user had added.

    `parameters` are those of the model's public class.
    """
    rest = dict(old)
    if "_learner" in rest:
        return _optimizer(rest) | {"version": 1}, rest
    return _estimator(rest, parameters) | {"version": 1}, rest


def _optimizer(rest: dict[str, Any]) -> dict[str, Any]:
    del rest["_loss"], rest["_rule"]
    options, learner = rest.pop("_options"), rest.pop("_learner")
    if isinstance(learner, _Arguments):
        n_columns, coef_init = learner[2:]
        arrays = vars(learner)
        learner = {"n_columns": n_columns, "coef_init": coef_init, "arrays": arrays}
    elif learner is not None:
        kept, names = vars(learner), ("scalars", "columns", "ledger", "touched")
        learner = {
            "n_columns": kept["n_columns"],
            "coef_init": kept["coef_init"],
            "arrays": {name: kept[name] for name in names},
        }
    record = [("loss", "f8"), ("rate", "f8"), ("nonzeros", "i8")]
    return {
        "options": options | {"loss": _loss(options["loss"])},
        "names": rest.pop("_names"),
        "history": np.array(rest.pop("_epochs"), record),
        "learner": learner,
    }


def _estimator(rest: dict[str, Any], parameters: Sequence[str]) -> dict[str, Any]:
    rest.pop("_last_options", None)
    past, evidence = rest.pop("_past", None), rest.pop("_evidence", None)
    if isinstance(evidence, tuple):
        evidence = _named(_EVIDENCE, evidence)
        evidence["sums"] = _named(_SUMS, evidence["sums"])
        evidence["ridge"] = _named(_RIDGE, evidence["ridge"])
    options = [name for name in rest if name in parameters]
    fitted = [name for name in rest if name.endswith("_") and name[0] != "_"]
    return {
        "options": {name: _loss(rest.pop(name)) for name in options},
        "fitted": {name: rest.pop(name) for name in fitted},
        "loss": _loss(rest.pop("_loss", None)),
        "past": past and _named(_PAST, past),
        "stream": rest.pop("_stream", None),
        "evidence": evidence,
    }


def _named(fields: str, values: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(fields.split(), values, strict=True))


def _loss(value: Any) -> Any:
    return value.name if isinstance(value, _Attributes) else value


def _old_name(module: str, name: str) -> Any:
    if name not in OLD_NAMES.get(module, ()):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return OLD_NAMES[module][name] or public_object(name)


def _add_old_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = partial(_old_name, module.__name__)


class _OldPath(Loader):
    """Runs the live module at an old path, if there is one, and adds the old names."""

    def __init__(self, live: Loader | None) -> None:
        self.live = live

    def __getattr__(self, name: str) -> Any:
        return getattr(self.live, name)

    def exec_module(self, module: ModuleType) -> None:
        if self.live is not None and module.__spec__ is not None:
            module.__loader__ = module.__spec__.loader = self.live
            self.live.exec_module(module)
        # Only now, or `from module import Name` in an import cycle would get a record.
        _add_old_names(module)

    @classmethod
    def find_spec(cls, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name == "isgd" or name not in _OLD_MODULES:
            return None
        for finder in sys.meta_path:
            # By module, as a second import of isgd installs a second hook.
            is_other = getattr(finder, "__module__", None) != __name__
            if is_other and (spec := finder.find_spec(name, path, target)):
                spec.loader = cls(spec.loader)
                return spec
        return ModuleSpec(name, cls(None), is_package=True)


def answer_for_old_names() -> None:
    """In the modules that are loaded, and in those that a pickle will ask for."""
    for name in OLD_NAMES.keys() & sys.modules.keys():
        _add_old_names(sys.modules[name])
    sys.meta_path.insert(0, _OldPath)
