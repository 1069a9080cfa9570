"""From a ``FitConfig`` and data to a ``Model``. Nothing here sees an estimator."""
