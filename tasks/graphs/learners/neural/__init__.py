"""These learners fit a masked MLP for each node, and learn from episodes of interventions."""
