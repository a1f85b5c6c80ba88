"""What is concluded from results, and stored: controls, levels and findings."""
