"""Check that a table has the columns that the model was fitted on."""

from sktabembed._columns.table import Table
from sktabembed._parameters import suggestion
from sktabembed._warnings import warn

MAX_LISTED = 5


def check_same_columns(table: Table, fitted: list[str], *, labelled: bool, owner: str) -> None:
    """Raise if the columns differ from ``fitted``, which are a frame's labels if ``labelled``."""
    given, positions = table.names, list(map(str, range(len(fitted))))
    # Labels that are not strings can be changed or reordered too.
    unnamed_before = not labelled and fitted == positions and table.feature_names is None
    shifted = labelled and given == positions and all(name.isdigit() for name in fitted)
    if (table.is_labelled and (labelled or unnamed_before)) or shifted:
        _check_names(given, fitted, named=table.feature_names is not None)
    elif len(given) != len(fitted):
        raise ValueError(
            f"X has {len(given)} features, but {owner} is expecting {len(fitted)} features as "
            "input. Pass the columns it was fitted on, in the same order."
        )


def warn_of_missing_names(table: Table, *, fitted_with_names: bool, owner: str) -> None:
    """Give scikit-learn's warning when only one of the two tables had names."""
    if fitted_with_names and table.feature_names is None:
        message = f"X does not have valid feature names, but {owner} was fitted with feature names"
        warn(message)
    elif not fitted_with_names and table.feature_names is not None:
        message = f"X has feature names, but {owner} was fitted without feature names"
        warn(message)


def _check_names(given: list[str], fitted: list[str], *, named: bool) -> None:
    if given == fitted:
        return
    unseen, missing = sorted(set(given) - set(fitted)), sorted(set(fitted) - set(given))
    message = "The feature names should match those that were passed during fit.\n"
    if unseen:
        message += "Feature names unseen at fit time:\n" + _bullets(unseen)
    if missing:
        message += "Feature names seen at fit time, yet now missing:\n" + _bullets(missing)
    if not unseen and not missing:
        message += "Feature names must be in the same order as they were in fit.\n"
    for name in unseen[:MAX_LISTED]:
        if hint := suggestion(name, missing):
            message += f"There was no column {name!r}.{hint}\n"
    if len(given) == 1 < len(fitted) and all(name in given[0] for name in fitted):
        raise ValueError(f"{message}The file's columns were not split. Give read_csv its sep=.")
    if len(missing) > len(fitted) / 2 and any(name.startswith("Unnamed: ") for name in unseen):
        raise ValueError(f"{message}The header may be on a later row. Give read_csv its skiprows=.")
    cure = "Add or rename the missing columns, then select" if missing else "Select"
    order = f"in their order at fit: {', '.join(_shortened(fitted, 20))}"
    how = "with X[list(model.feature_names_in_)], or select in pyarrow" if named else order
    raise ValueError(f"{message}{cure} the fitted ones {how}.")


def _bullets(names: list[str]) -> str:
    return "".join(f"- {name}\n" for name in _shortened(names, MAX_LISTED))


def _shortened(names: list[str], limit: int) -> list[str]:
    return names[:limit] + ["..."] * (len(names) > limit)
