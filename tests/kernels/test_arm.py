"""The Arm dot product, in a small program of its own under emulation."""

import shutil
import subprocess

import llvmlite.binding as llvm
import numpy as np
import pytest
from llvmlite import ir

from vqkit.kernels import tile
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
