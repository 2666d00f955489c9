"""A recording as one page that needs no network and runs no script."""
