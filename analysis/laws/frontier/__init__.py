"""The frontier gives the best size, the best amount of data and the least loss for each budget."""
