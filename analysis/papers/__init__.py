"""Published claims are judged, and published figures are redrawn, from stored results."""
