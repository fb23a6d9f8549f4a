"""The processor features that numba compiles for."""

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import get_host_cpu_features
from numba.core.registry import cpu_target

from vqkit.runtime.processor import has_feature

_BYTE_DOT_PRODUCT = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @product(<16 x i8> %left, <16 x i8> %right) {
  %wide_left = sext <16 x i8> %left to <16 x i32>
  %wide_right = sext <16 x i8> %right to <16 x i32>
  %products = mul <16 x i32> %wide_left, %wide_right
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %products)
  ret i32 %sum
}
"""


def target_features() -> set[str]:
    """LLVM's names for the features of numba's target, such as "+avx2" and "+dotprod"."""
    asked = config.CPU_FEATURES
    if asked is None and has_feature("ASIMDDP"):
        # LLVM doesn't find Arm's dot product on Linux, and finds no feature on Apple Silicon.
        config.CPU_FEATURES = f"{get_host_cpu_features()},+dotprod".lstrip(",")
    try:
        triple, processor, features = _fixed_target()
    finally:
        config.CPU_FEATURES = asked
    # Other code may have fixed the target first. The processor's name may still imply the feature.
    is_arm = triple.startswith(("aarch64", "arm64"))
    implied = {"+dotprod"} if is_arm and _emits_sdot(triple, processor, features) else set()
    return {*features.split(","), *implied}


def _fixed_target() -> tuple[str, str, str]:
    """numba's triple, processor and features. It reads its settings the first time it is asked."""
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, processor, features


def _emits_sdot(triple: str, processor: str, features: str) -> bool:
    machine = llvm.Target.from_triple(triple).create_target_machine(
        processor, features, codemodel="small"
    )
    return "sdot" in machine.emit_assembly(llvm.parse_assembly(_BYTE_DOT_PRODUCT))
