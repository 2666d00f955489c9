"""What a kernel's name says that it computes."""

import re
from functools import lru_cache

_MAX_READ = 400  # the function comes first; the rest is template arguments

# Provers, dataframes and storage use these too, so one counts only beside a word of mining.
_HASH = (
    r"(sha_?\d+[dqt]?|keccak|blake|bmw|groestl|skein|jh\d+|cubehash|luffa|shavite|simd512|echo512|hamsi|fugue|shabal"
    r"|whirlpool|haval|streebog|ripemd|sm3|argon2|scrypt|hefty)"
)
_MINING = re.compile(
    rf"""(?<![a-z])(
      # Proofs of work, and coins
      (et|etc|ubq|fish|beam|zel|vert|verus|equi|karlsen|pyrin|xelis|nx)_?hash(?!_?(table|map|join))
    | zhash | (prog|kaw|firo|meow|nexa|evrprog|mer|dyn)_?pow(?![a-z]) | hashimoto | dagger_?hash
    | crypto_?(night|light|note) | randomx(?![a-z]) | randomwow | autolykos | neoscrypt | yespower | lyra2 | astrobwt
    | cuck(at|ar)oo | cuckoo_?cycle | ghostrider | eaglesong | k?heavy_?hash(?!_(?!kernel|gpu|cuda|search))
    | (monero|kaspa|ravencoin|alephium|decred|lbry|groestlcoin|skeincoin|stellite)(?![a-z])
    | (bit|lite|doge)coin_(hash|min|search|sha) | (xmrig|ccminer|ethminer)
      # The parts of Ethash, RandomX, scrypt, Autolykos, Equihash and Cuckoo Cycle
    | calculate_dag_item | (fill|hash)_?aes\drx4 | blake2b_(initial_hash|hash_registers) | find_shares | scrypt_core
    | init_?prehash | digit_last_wdc | fluffy_?(seed|round|tail|recovery)
      # Chains of hashes, and a search for a nonce
    | (x1[1-7][a-z]?|x2[1-5][a-z]|quark|qubit|jackpot|tribus|skunk|zr5|myriad)_?{_HASH}
    | ({_HASH}[a-z\d]*_gpu_hash|gpu_hash_(80|nonce))(?![a-z]) | sha_?256d(?![a-z]) | cuda_check_?hash_(32|64|branch)
    | ({_HASH}|hash|coin|nonce)\w{{0,24}}_min(e|er|ing)(?![a-z]) | block_mining
    | min(e|er|ing)_({_HASH}|nonce|coin)
    | (search|find|scan|grind|hash)_nonces?(?![a-z]) | nonce_(search|scan|grind)
    )""",
    re.VERBOSE,
)
_NUMERICAL = re.compile(
    r"""
      gem[mv] | mat_?mul | mul_mat | matrix_?mul | xmma | nvjet | cutlass | cublas | cudnn | cufft | cusparse | cusolver
    | curand | nccl | triton | torch | tensorflow | tensorrt | nvinfer | onnx | softmax | attention | elementwise
    | (layer|rms|batch)_?norm | stencil | jacobi | nbody | kokkos | ggml | vllm | cupy | fusion | embedding
    | k_?means | page_?rank | monte_?carlo | laplac | poisson | lattice | mandelbrot | vec(tor)?_?add
    | (?<![a-z])(at\ native|lib(xla|jax)\w*|xla|jax|thrust|cub|eigen|mma|[sd]?axpy|conv(olve|olution)?|fft|spmv|attn
      |flash|reduce|rope|gelu|silu|relu|fused|solver?|forces?)(?![a-z])
    """,
    re.VERBOSE,
)
_LENGTH = re.compile(r"[1-9]\d{0,3}")
_HUMP = re.compile(r"(?<=[a-z\d])(?=[A-Z])")


def names_mining(name: str) -> bool:
    return _kinds(name[:_MAX_READ])[0]


def names_numerical_work(name: str) -> bool:
    """Also for the library that stands in for an unnamed kernel's name."""
    return _kinds(name[:_MAX_READ])[1]


@lru_cache(maxsize=16384)
def _kinds(name: str) -> tuple[bool, bool]:
    words = " ".join(_mangled_identifiers(name) if name.startswith("_Z") else re.findall(r"\w+", name))
    # "KawPoW" is one word and "BlockMining" two.
    text = f"{words} {_HUMP.sub('_', words)}".lower()
    return bool(_MINING.search(text)), bool(_NUMERICAL.search(text))


def _mangled_identifiers(symbol: str) -> list[str]:
    identifiers = []
    at = 0
    while length := _LENGTH.search(symbol, at):
        at = length.end() + int(length.group())
        identifiers.append(symbol[length.end() : at])
    return identifiers
