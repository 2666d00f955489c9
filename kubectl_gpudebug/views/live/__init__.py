"""The full-screen view. Only `app` and `dialogs` know Textual; the rest turns a snapshot into lines."""
