"""The steps of `discover`, from a user's table to checked beliefs about its edges."""
