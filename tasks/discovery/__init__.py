"""The steps of `discover`, from a user's table to checked beliefs about its edges.

They run in this order: `dataset.prepare_dataset`, `learning.check_learner`,
`knowledge.add_knowledge`, `learning.learn` and `unexplained.find_unexplained`. The thresholds in
this package were chosen by hand.
"""
