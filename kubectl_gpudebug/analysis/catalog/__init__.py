"""Knowledge as tables. A new function, error, Xid, server or sign is one row here."""
