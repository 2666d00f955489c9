"""What views and rules share: units, safe text and short kernel names."""
