"""Short forms of C++ kernel names that keep the part which tells one kernel from another."""

import re
from functools import lru_cache

from kubectl_gpudebug.text.units import clipped

OTHER_KERNELS_NAME = "(other kernels)"

_MAX_READ = 4096
_MAX_SHORT = 200

# What a template says about how a kernel is built rather than what it computes.
_PLUMBING = re.compile(
    r"""
      const | restrict | decltype | nullptr | operator | lambda | true | false | unsigned | signed | std | type
    | [AB]?(Unary|Binary)Functor | BinaryOp\w*Functor | PointwiseOp\w*Functor | UnaryOpFunctor
    | gpu_(index_)?kernel\w* | ReduceOp | func_wrapper_t | OpaqueType
    | [Aa]rray | tuple | pair | \w*OffsetCalculator | (Load|Store)With(out)?Cast | TensorList\w*Metadata
    | \w*Policy\w* | \w*_iterator | NullType | Tensor | ScalarType | __nv_h?dl_\w+
    """,
    re.VERBOSE,
)
_SCALAR = re.compile(
    r"void|bool|char|short|int|long|float\d?|double|complex|_*[Hh]alf\d?|BFloat16|Float[48]_\w+|__nv_\w+|u?int\d+(_t)?"
)
_BOILERPLATE = re.compile(r"(?<=\w)(CUDAKernelImpl|KernelImpl|_kernel_cuda|_kernel_impl|_cuda_kernel|_kernel)$")
# Not followed by "::", so not a namespace.
_IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*+(?!::)")
_RETURN_TYPE = re.compile(r"^std::enable_if<.*?>::type ")
_BRACKET = re.compile(r"([()])")


@lru_cache(maxsize=4096)
def kernel_label(name: str, named: bool) -> str:
    if named:
        label = short_name(_RETURN_TYPE.sub("", name[:_MAX_READ]))
    elif name == OTHER_KERNELS_NAME:
        label = name
    else:
        label = f"unnamed {name}" if name.startswith("0x") else f"unnamed in {name}"
    return clipped(label, _MAX_SHORT)


def short_name(name: str) -> str:
    if not any(mark in name for mark in ("<", "(", "::")):
        return name
    # A host symbol tells a lambda by the address of the function around it, as in "&(void gelu<float>(Tensor&))".
    bare = _without_parameters(name[:_MAX_READ].replace("(anonymous namespace)::", "").replace(", &(", ", &"))
    qualified, _, arguments = bare.partition("<")
    scopes = qualified.split()[-1].split("::") if qualified.strip() else [""]
    # "Kernel" alone says nothing, where "cutlass::Kernel" does.
    function = "::".join(scopes[-2:]) if scopes[-1].lower() in ("kernel", "kernel2") else scopes[-1]
    if not function:
        return name
    words = [word for word in _IDENTIFIER.findall(arguments) if not _PLUMBING.fullmatch(word)]
    telling = [word for word in words if not _SCALAR.fullmatch(word)] or words
    if not telling:
        return f"{function}<…>" if arguments else function
    word = _BOILERPLATE.sub("", telling[0])
    whole = arguments.rstrip("> ") == word
    return f"{function}<{word}{'' if whole else '…'}>"


def _without_parameters(name: str) -> str:
    kept = []
    depth = 0
    for piece in _BRACKET.split(name):
        if piece == "(":
            depth += 1
        elif piece == ")":
            depth = max(0, depth - 1)
        elif depth == 0:
            kept.append(piece)
    return " ".join(kept)
