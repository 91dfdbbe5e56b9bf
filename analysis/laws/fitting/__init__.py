"""This folder fits scaling laws, and judges which form the data support."""
