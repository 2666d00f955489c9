"""One file a finding. Each declares its `RULE`; docs/findings.md gives the reasons for the thresholds."""
