"""Mining programs, and the pools that they call."""

import re

# Other services use these too (5555 is ZeroMQ's favourite), so they count only on a public address.
POOL_PORTS = frozenset({3333, 3334, 4444, 5555, 6060, 7777, 9999, 10128, 12020, 14433, 14444, 20128, 45700})
POOL_HOST = re.compile(
    r"(^|\.)(stratum[\w-]*|\w*miners|nanopool|ethermine|f2pool|nicehash|minexmr|supportxmr|moneroocean|hashvault"
    r"|woolypooly|unmineable|flypool|viabtc|antpool|kryptex|miningpoolhub|c3pool|k1pool)\.[\w.-]+$",
    re.IGNORECASE,
)
MINER_PROGRAM = re.compile(
    r"xmrig(-\w+)?|xmr-stak(-\w+)?|t-rex|rigel|miniz|srbminer(-multi)?|wildrig(-multi)?"
    r"|(cc|eth|kawpow|nb|lol|g|bz|phoenix|nano|teamred|kaspa-|onezero)miner",
    re.IGNORECASE,
)
