"""These parts of the scaling laws read users' tables or write study files."""
