"""Something has failed or stopped."""
