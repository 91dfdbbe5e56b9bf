"""Learning a graph from interventions (Appendix E)."""
