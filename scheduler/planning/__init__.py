"""From batch files to the cases of a sweep."""
