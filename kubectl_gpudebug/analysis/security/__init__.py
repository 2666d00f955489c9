"""What the security rules go by."""
