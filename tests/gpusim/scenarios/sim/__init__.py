"""What scenarios are written with. Standard library only: it runs in the test pods."""
