"""From a TARGET to a running agent: targets, preflight, injection and the exec stream."""
