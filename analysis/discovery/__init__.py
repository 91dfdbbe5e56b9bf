"""The result of `discover`, its verdict, its drawing and its page."""
