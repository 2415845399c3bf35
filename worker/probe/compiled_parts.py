"""The names under which a profile lists the parts of compiled code, whatever the release."""

GUARDS = "torch.compile's guards"
WRAPPERS = "torch.compile's wrappers"
KERNELS = "generated kernels"  # a kernel's own name stands in place of its shapes
COMPILING = "compiling"
