"""What a problem is: its options, descriptor, types, layouts and attributes."""
