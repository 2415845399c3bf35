from collections import Counter

import pytest

from torchtrend.diagnosis.native import of_kernels, readable, sampled
from torchtrend.model.measurements import OpSample, Profile


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("Sleef_sinhf8_u10avx2", "Sleef_sinhf8_u10avx2"),
        ("mkl_vsl_sub_kernel_z0_sBRngMCG31M1", "mkl_vsl_sub_kernel_z0_sBRngMCG31M1"),
        ("_ZN2at16CPUGeneratorImpl8random64Ev", "CPUGeneratorImpl::random64"),
        ("_ZN2at6native12_GLOBAL__N_111sinh_kernelERNS_18TensorIteratorBaseE", "sinh_kernel"),
        (
            "_ZN3c1012function_refIFvPPcPKlllEE11callback_fnIN2at6native4AVX216VectorizedLoop2dIZZNS8_"
            "12_GLOBAL__N_115div_true_kernelERNS7_18TensorIteratorBaseEENKUlvE1_clEvEEEEvlS2_S4_ll",
            "div_true_kernel in VectorizedLoop2d [AVX2]",
        ),
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::(anonymous namespace)::"
            "sinh_kernel_cuda(at::TensorIteratorBase&)::{lambda()#2}::operator()() const::{lam",
            "sinh_kernel_cuda in vectorized_elementwise_kernel",
        ),
        (
            "_ZZZZN2at6native6AVX512L10exp_kernelERNS_18TensorIteratorBaseEENKUlvE_clEv",
            "exp_kernel [AVX512]",
        ),
        (
            "_ZN3c1012function_refIFvPPcPKlllEE11callback_fnIZN2at18TensorIteratorBase15loop_2d_from_1d"
            "IZNS8_6native4AVX217cpu_serial_kernelIZNS_18exponential_kernelIEEEE",
            "exponential_kernel [AVX2]",
        ),
        ("ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn"),
    ],
)
def test_a_name_keeps_the_parts_that_tell(symbol, name):
    assert readable(symbol) == name


def test_functions_that_gained_come_first_those_that_lost_last_and_chance_not_at_all():
    before = Counter({("sleef", "torch"): 100, ("gemm", "mkl"): 300})
    after = Counter({("expm1f", "libm"): 245, ("gemm", "mkl"): 155})
    found = sampled([before, after], [0.004, 0.008])
    assert [(one.function, one.baseline_seconds, one.candidate_seconds) for one in found] == [
        ("expm1f", 0, pytest.approx(0.0049)),
        ("sleef", pytest.approx(0.001), 0),
    ]


def test_on_a_card_the_kernels_of_the_blamed_op_stand_for_them():
    def profile(**kernels):
        return Profile([OpSample(op, "", None, 1, 0, {k: 1.0}) for op, k in kernels.items()], 1)

    pair = profile(topk="radix", mm="old_gemm"), profile(topk="bitonic", mm="new_gemm")
    found = of_kernels([pair] * 3, ["topk"], [0.001, 0.003])
    assert [(one.function, one.added_seconds) for one in found] == [
        ("bitonic", 0.003),
        ("radix", -0.001),
    ]
