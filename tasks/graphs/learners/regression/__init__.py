"""The regressions that `order_search`, `model_averaging` and the checks of `discover` share."""
