"""The commands `fit`, `predict` and `recommend`, and what they share."""
