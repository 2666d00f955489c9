"""The full-screen view. Only `app`, `canvas` and `dialogs` know Textual; the rest turns a snapshot into lines."""
