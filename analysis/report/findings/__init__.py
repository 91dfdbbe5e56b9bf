"""What a report says in sentences: its answer, its warnings and its other findings."""
