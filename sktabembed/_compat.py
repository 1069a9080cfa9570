"""What we need of other libraries beyond their public calls, in one place for when they change."""

import copy
import importlib
import inspect
from collections.abc import Collection
from typing import Any

__all__ = ["BaseEstimator", "ClassifierMixin", "RegressorMixin", "TransformerMixin"]

# scikit-learn has no type hints, and mypy lets a dataclass with an untyped base take any keyword.
# So mypy, which alone takes this name to be true, gets typed outlines of the bases.
MYPY = False
if MYPY:
    from typing_extensions import Self

    class BaseEstimator:
        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **params: Any) -> Self: ...
        def get_metadata_routing(self) -> Any: ...
        def __sklearn_tags__(self) -> Any: ...
        def __sklearn_clone__(self) -> Self: ...
        def set_fit_request(self, **requests: bool | str | None) -> Self: ...
        def set_partial_fit_request(self, **requests: bool | str | None) -> Self: ...
        def set_predict_request(self, **requests: bool | str | None) -> Self: ...
        def set_score_request(self, **requests: bool | str | None) -> Self: ...

    class ClassifierMixin: ...

    class RegressorMixin: ...

    class TransformerMixin:
        def set_output(self, *, transform: str | None = None) -> Self: ...
else:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin

# The attribute in which scikit-learn keeps the arguments of `set_output`.
OUTPUT_CONFIG = "_sklearn_output_config"


def stored_arguments(instance: Any) -> dict[str, Any]:
    """Return an object's attributes, with the arguments that a repeated splitter keeps apart."""
    return vars(instance) | getattr(instance, "cvargs", {})


def with_metric_defaults(scorer: Any, metric: Any, **defaults: Any) -> Any:
    """Return the scorer with defaults for keywords, if ``make_scorer`` made it of this metric."""
    if getattr(scorer, "_score_func", None) is metric:
        scorer = copy.copy(scorer)
        scorer._kwargs = defaults | scorer._kwargs
    return scorer


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or name the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}. Install it with: pip install "
            f"'sktabembed[{extra}]'"
        ) from error


def publish_functions(namespace: dict[str, Any]) -> None:
    """Make pickle name the functions of a module's ``__all__`` by that public module.

    A public class must be defined there instead, or ``inspect.getsource`` would not find it.
    """
    for name in namespace["__all__"]:
        if inspect.isfunction(namespace[name]):
            namespace[name].__module__ = namespace["__name__"]


def hide_dataclasses(estimators: Collection[type]) -> None:
    """Remove the estimators' dataclass markers, but keep their generated constructors.

    Dask identifies a dataclass by its fields alone. It would drop the fitted state, and confuse two
    models that have the same parameters.
    """
    for kind in {base for estimator in estimators for base in estimator.__mro__}:
        if "__replace__" in vars(kind):
            delattr(kind, "__replace__")
        if (fields := vars(kind).get("__dataclass_fields__")) is not None:
            owner = None if kind in estimators else kind
            kind.__dataclass_fields__ = _Uninherited(owner, fields)  # type: ignore[attr-defined]


class _Uninherited:
    """A class attribute that is visible on ``owner`` but not on its subclasses.

    ``@dataclass`` asks each base for its fields, so a user's subclass gets them from the private
    bases, which have no instances.
    """

    def __init__(self, owner: type | None, value: Any) -> None:
        self.owner, self.value = owner, value

    def __get__(self, instance: Any, owner: type) -> Any:
        if owner is not self.owner:
            raise AttributeError
        return self.value
