"""The Arm dot product, in a small program of its own under emulation, and the choice of it."""

import shutil
import subprocess

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from helpers import python
from vqkit.kernels import target, tile
from vqkit.kernels.lanes import I32, INTS, broadcast

STEPS, TRIPLE = 40, "aarch64-linux-gnu"
READ, WRITE, EXIT = 63, 64, 93


def program():
    """Reads a panel and a center, and writes their 16 sums."""
    module, word = ir.Module(), ir.IntType(64)
    module.triple = TRIPLE
    builder = ir.IRBuilder(
        ir.Function(module, ir.FunctionType(ir.VoidType(), []), "_start").append_basic_block()
    )

    enter_system = ir.Function(module, ir.FunctionType(ir.VoidType(), [word] * 4), "enter_system")

    def system_call(number, first, memory=None, size=0):
        address = word(0) if memory is None else builder.ptrtoint(memory, word)
        builder.call(enter_system, [word(first), address, word(size), word(number)])

    panel = builder.alloca(INTS, STEPS)
    center = builder.alloca(I32, STEPS)
    sums = builder.alloca(INTS)
    system_call(READ, 0, panel, 64 * STEPS), system_call(READ, 0, center, 4 * STEPS)
    total = INTS(None)
    for step in range(STEPS):
        rows, value = (builder.load(builder.gep(memory, [I32(step)])) for memory in (panel, center))
        total = tile._dot_arm(builder, total, rows, broadcast(builder, value))
    builder.store(total, sums)
    system_call(WRITE, 1, sums, 64), system_call(EXIT, 0)
    builder.ret_void()
    return llvm.parse_assembly(str(module))


@pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which(f"{TRIPLE}-ld")),
    reason=f"needs qemu-user and binutils-{TRIPLE}",
)
def test_the_arm_primitive_gives_exact_sums(folder):
    llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(
        features="+neon,+dotprod", codemodel="small"
    )
    assembly = machine.emit_assembly(
        program(),
    )
    assert "sdot" in assembly
    (folder / "dot.s").write_text(assembly + ".text\nenter_system: mov x8, x3\nsvc 0\nret\n")
    subprocess.run([f"{TRIPLE}-as", "-march=armv8.2-a+dotprod", "dot.s", "-o", "dot.o"], check=True)
    subprocess.run([f"{TRIPLE}-ld", "dot.o", "-o", "dot"], check=True)
    rng = np.random.default_rng(0)
    rows = rng.integers(0, 256, (16, STEPS, 4), np.uint8)
    center = rng.integers(-128, 128, (STEPS, 4), np.int8)
    rows[0], rows[1] = 255, 0
    given = rows.transpose(1, 0, 2).tobytes() + center.tobytes()
    done = subprocess.run(
        ["qemu-aarch64", "-cpu", "max", "dot"], input=given, capture_output=True, check=True
    )
    assert np.array_equal(
        np.frombuffer(done.stdout, "<i4"), (rows * center.astype(int)).sum(axis=(1, 2))
    )


LINUX, APPLE = "aarch64-unknown-linux-gnu", "arm64-apple-darwin23.0.0"
LINUX_FEATURES = "+crc,+crypto,+fp-armv8,+lse,+neon"  # what LLVM finds there


@pytest.mark.parametrize(
    ("triple", "processor", "found", "has_sdot", "is_fixed", "version"),
    [
        (LINUX, "generic", LINUX_FEATURES, True, False, "arm-dotprod"),
        (APPLE, "generic", "", True, False, "arm-dotprod"),
        (LINUX, "cortex-a72", LINUX_FEATURES, False, False, "portable"),
        (LINUX, "neoverse-n1", LINUX_FEATURES, True, True, "arm-dotprod"),
        (APPLE, "apple-m1", "", True, True, "arm-dotprod"),
        (LINUX, "generic", LINUX_FEATURES, True, True, "portable"),
    ],
)
def test_the_arm_kernel_is_chosen_where_numba_can_compile_it(
    monkeypatch, triple, processor, found, has_sdot, is_fixed, version
):
    """`is_fixed` says that other code used numba first, so that it ignores its settings."""
    llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
    targets = []

    def fixed_target():
        asked = target.config.CPU_FEATURES
        targets.append((triple, processor, found if is_fixed or asked is None else asked))
        return targets[0]

    monkeypatch.setattr(target, "_fixed_target", fixed_target)
    monkeypatch.setattr(target, "get_host_cpu_features", lambda: found)
    monkeypatch.setattr(target, "has_feature", {"ASIMDDP": has_sdot}.get)
    monkeypatch.setattr(target.config, "CPU_FEATURES", None)
    assert tile.choose_version(target.target_features())[0] == version
    if version == "arm-dotprod":
        machine = llvm.Target.from_triple(triple).create_target_machine(
            *targets[0][1:], codemodel="small"
        )
        assert "sdot" in machine.emit_assembly(program())


def test_numba_takes_the_feature_that_numpy_found():
    script = """
from vqkit.runtime import processor
processor.has_feature = "ASIMDDP".__eq__
import vqkit.kernels.jit
from numba.core.registry import cpu_target
print(cpu_target.target_context.codegen().magic_tuple()[2])
"""
    assert python("-c", script).stdout.strip().endswith("+dotprod")
