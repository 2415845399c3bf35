from torchtrend.diagnosis.differences import differences
from torchtrend.model.report import BuildReport

CONFIG = """PyTorch built with:
  - GCC {gcc}
  - CPU capability usage: AVX2
  - Build settings: BLAS_INFO=mkl, CXX_FLAGS= -O2 {flags} -Wl,--a, COMMIT_SHA={gcc}, USE_A={on},
"""
OLD = BuildReport(
    "old",
    python="3.11.7",
    libraries={"cuda": "12.4", "onednn": "3.5.3", "mkl": "2024.2"},
    defaults={"backends.cuda.matmul.allow_tf32": "True"},
    config=CONFIG.format(gcc="9.3", flags="-DABI=0 -Wall", on="1"),
)
NEW = BuildReport(
    "new",
    python="3.11.7",
    libraries={"cuda": "12.6", "onednn": "3.7.1", "mkl": "2024.2", "triton": "3.3.1"},
    defaults={"backends.cuda.matmul.allow_tf32": "False", "a.switch.that.is.new": "True"},
    config=CONFIG.format(gcc="11.2", flags="-DABI=1 -Wextra", on="ON"),
)


def test_libraries_defaults_and_flags_are_told_and_nothing_else():
    assert [(one.name, one.before, one.after) for one in differences(OLD, NEW, "cuda")] == [
        ("CUDA", "12.4", "12.6"),
        ("oneDNN", "3.5.3", "3.7.1"),
        ("Triton", None, "3.3.1"),
        ("backends.cuda.matmul.allow_tf32", "True", "False"),
        ("compiler", "GCC 9.3", "GCC 11.2"),
        ("CXX_FLAGS", "-DABI=0", "-DABI=1"),
    ]


def test_a_run_on_the_cpu_is_not_told_of_cuda():
    assert [one.name for one in differences(OLD, NEW, "cpu")] == ["oneDNN", "compiler", "CXX_FLAGS"]
    assert differences(OLD, OLD, "cuda") == []
