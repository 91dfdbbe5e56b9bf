"""Holds the learners' conditional probability distributions (CPDs), and how they adapt."""
