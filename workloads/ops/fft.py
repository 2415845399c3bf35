"""Fourier transforms."""

from torchtrend.workloads.ops._table import Row, Shapes, table

SIGNALS = Shapes(
    "m n",
    large=("64x512", "2048x4096"),
    prime=("16x509", "2048x4093"),
    tiny=("2x8", "2x8"),
)

table(
    "fft",
    SIGNALS,
    inputs="x = signed(m, n)",
    cases="complex64, complex128, complex64 prime",
    rows=[
        Row(
            "torch.fft.fft(x)",
            "float32, complex64, complex128, complex64 prime, complex64 tiny, complex64 transposed",
        ),
        "torch.fft.ifft(x)",
        "torch.fft.fft2(x)",
        "torch.fft.ifftn(x)",
        "torch.fft.irfft(x)",
        "torch.fft.irfft2(x)",
        "torch.fft.hfft(x)",
    ],
)
table(
    "fft",
    SIGNALS,
    inputs="x = signed(m, n)",
    cases="float32, float64, prime, backward",
    rows=[
        "torch.fft.rfft(x)",
        "torch.fft.rfft2(x)",
        "torch.fft.ihfft(x)",
        "torch.fft.fftshift(x)",
        Row(
            "torch.stft(x, 128, window=window, return_complex=True)",
            inputs="x, window = signed(m, n), positive(128)",
        ),
        Row(
            "torch.istft(x, 128, window=window)",
            "complex64",
            inputs="x, window = signed(4, 65, m), positive(128).real",
        ),
    ],
)
