from ferrule.runtime import KernelProfile
from ferrule.tools.limits import Limits


def test_only_kernels_that_matter_and_are_far_from_both_limits_are_pointed_out():
    kernels = [
        KernelProfile("near the arithmetic", (), 1, 1.0, flops=90, bytes=0),
        KernelProfile("near the memory", (), 1, 1.0, flops=0, bytes=8),
        KernelProfile("far", (), 1, 1.0, flops=10, bytes=1),
        KernelProfile("far and slower", (), 1, 2.0, flops=10, bytes=1),
        KernelProfile("far but small", (), 1, 0.1, flops=0, bytes=0),
        KernelProfile("too brief to judge", (), 10**6, 1.0, flops=0, bytes=0),
        KernelProfile("never called", (), 0, 0.0, flops=0, bytes=0),
    ]
    found = Limits(flops=100, bytes=10).stragglers(kernels)
    assert [kernel.kernel for kernel in found] == ["far and slower", "far"]
