"""Workers compute runs. This package has them, their messages to the driver, and their pools."""
