"""Code under test in git: finding revisions, comparing them, and bisecting."""
