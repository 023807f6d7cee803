"""Which structure: rankings, moves, the search and the committee."""
