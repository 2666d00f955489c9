"""`top`: its tables, printed once or live."""
